# Deploys main to staging, and a tag to production. docs/aws.md lists the variables that it reads.
name: deploy

on:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

concurrency: deploy-${{ github.ref_type }}

jobs:
  check:
    uses: ./.github/workflows/check.yml

  deploy:
    needs: check
    if: vars.AWS_REGION != ''
    runs-on: ${{ vars.ARCH == 'arm64' && 'ubuntu-24.04-arm' || 'ubuntu-24.04' }}
    timeout-minutes: 90
    environment: ${{ github.ref_type == 'tag' && 'production' || 'staging' }}
    permissions:
      contents: read
      id-token: write
    env:
      ARCH: ${{ vars.ARCH || 'x86_64' }}
      PROJECT: ${{ vars.PROJECT || 'examples/atlasmart' }}
      STACK: ${{ vars.STACK }}
      PARAMETERS: ${{ vars.PARAMETERS }}
      ROLE: ${{ vars.AWS_SERVICE_ROLE }}
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/tools
      # Before there are credentials for a dependency's build script to read.
      - run: make build lambdas
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.AWS_DEPLOY_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
      - run: make deploy ZIPS=dist/lambdas
