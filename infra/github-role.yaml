AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  Lets one environment of one GitHub repository deploy one landfall stack, through OIDC and with no stored keys.
  Deploy it once for staging and once for production.

Parameters:
  Repository:
    Type: String
    AllowedPattern: "[\\w.-]+/[\\w.-]+"
    Description: owner/name
  Environment:
    Type: String
    AllowedValues: [staging, production]
  LandfallStack:
    Type: String
    # CloudFormation shortens a longer name in the names that it makes up, and the policies below would miss them.
    AllowedPattern: "[a-z][a-z0-9-]{0,19}"
    Description: The stack that this role deploys.
  CreateProvider:
    Type: String
    AllowedValues: ["true", "false"]
    Default: "true"
    Description: False if the account already trusts GitHub's OIDC provider. It can do so only once.

Conditions:
  NewProvider: !Equals [!Ref CreateProvider, "true"]

Resources:
  Provider:
    Type: AWS::IAM::OIDCProvider
    Condition: NewProvider
    Properties:
      Url: https://token.actions.githubusercontent.com
      ClientIdList: [sts.amazonaws.com]

  # CloudFormation makes the stack's resources with this role, so the workflow's own role needs few rights.
  ServiceRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: cloudformation.amazonaws.com}, Action: "sts:AssumeRole"}
      Policies:
        - PolicyName: stack-resources
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: cloudformation:CreateChangeSet
                Resource: !Sub arn:${AWS::Partition}:cloudformation:${AWS::Region}:aws:transform/Serverless-2016-10-31
              - Effect: Allow
                Action: s3:GetObject
                Resource: !Sub arn:${AWS::Partition}:s3:::landfall-artifacts-${AWS::AccountId}-${AWS::Region}/${LandfallStack}/*
              - Effect: Allow
                Action: ["s3:*", "sqs:*", "sns:*", "dynamodb:*", "lambda:*", "states:*", "events:*", "logs:*", "cloudwatch:*", "athena:*"]
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${LandfallStack}-*
                  - !Sub arn:${AWS::Partition}:sqs:${AWS::Region}:${AWS::AccountId}:${LandfallStack}-*
                  - !Sub arn:${AWS::Partition}:sns:${AWS::Region}:${AWS::AccountId}:${LandfallStack}-*
                  - !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${LandfallStack}-*
                  - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${LandfallStack}-*
                  - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:event-source-mapping:*
                  - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${LandfallStack}
                  - !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:rule/${LandfallStack}-*
                  - !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:${LandfallStack}-*
                  - !Sub arn:${AWS::Partition}:cloudwatch:${AWS::Region}:${AWS::AccountId}:alarm:${LandfallStack}-*
                  - !Sub arn:${AWS::Partition}:cloudwatch::${AWS::AccountId}:dashboard/${LandfallStack}-*
                  - !Sub arn:${AWS::Partition}:athena:${AWS::Region}:${AWS::AccountId}:workgroup/${LandfallStack}
              - Effect: Allow
                Action: [glue:CreateDatabase, glue:GetDatabase, glue:UpdateDatabase, glue:DeleteDatabase]
                Resource:
                  - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
                  - !Sub
                    - arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${Catalog}_*
                    - Catalog: !Join [_, !Split ["-", !Ref LandfallStack]]
              - Effect: Allow
                Action: ["iam:*Role", "iam:*RolePolicy", "iam:ListRolePolicies", "iam:ListAttachedRolePolicies", "iam:*Policy", "iam:*PolicyVersion*", "iam:ListEntitiesForPolicy"]
                Resource:
                  - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/${LandfallStack}-*
                  - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:policy/${LandfallStack}-*
              # These name no resource.
              - Effect: Allow
                Action:
                  - lambda:CreateEventSourceMapping
                  - lambda:GetEventSourceMapping
                  - logs:DescribeLogGroups
                  - cloudwatch:DescribeAlarms
                  - states:ValidateStateMachineDefinition
                Resource: "*"

  DeployRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal:
              Federated: !If
                - NewProvider
                - !Ref Provider
                - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:oidc-provider/token.actions.githubusercontent.com
            Action: sts:AssumeRoleWithWebIdentity
            Condition:
              StringEquals:
                token.actions.githubusercontent.com:aud: sts.amazonaws.com
                token.actions.githubusercontent.com:sub: !Sub repo:${Repository}:environment:${Environment}
      Policies:
        - PolicyName: deploy
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action:
                  - cloudformation:CreateChangeSet
                  - cloudformation:DescribeChangeSet
                  - cloudformation:ExecuteChangeSet
                  - cloudformation:DescribeStacks
                  - cloudformation:GetTemplateSummary
                Resource:
                  - !Sub arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/${LandfallStack}/*
                  - !Sub arn:${AWS::Partition}:cloudformation:${AWS::Region}:aws:transform/Serverless-2016-10-31
              - Effect: Allow
                Action: iam:PassRole
                Resource: !GetAtt ServiceRole.Arn
              - Effect: Allow
                Action: [s3:CreateBucket, s3:ListBucket, s3:GetObject, s3:PutObject]
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::landfall-artifacts-${AWS::AccountId}-${AWS::Region}
                  - !Sub arn:${AWS::Partition}:s3:::landfall-artifacts-${AWS::AccountId}-${AWS::Region}/${LandfallStack}/*
              # `landfall deploy` checks the lake's format, uploads the project, puts it in force and starts a sweep.
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !Sub arn:${AWS::Partition}:s3:::${LandfallStack}-rawbucket-*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${LandfallStack}-rawbucket-*/_format.json
                  - !Sub arn:${AWS::Partition}:s3:::${LandfallStack}-tablesbucket-*/projects/*
              - Effect: Allow
                Action: [dynamodb:BatchGetItem, dynamodb:PutItem]
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${LandfallStack}-*
                Condition:
                  ForAllValues:StringEquals: {"dynamodb:LeadingKeys": [project]}
              - Effect: Allow
                Action: [states:StartExecution, states:DescribeExecution]
                Resource:
                  - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${LandfallStack}
                  - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:${LandfallStack}:*

Outputs:
  DeployRole:
    Description: The GitHub environment's variable AWS_DEPLOY_ROLE
    Value: !GetAtt DeployRole.Arn
  ServiceRole:
    Description: The GitHub environment's variable AWS_SERVICE_ROLE
    Value: !GetAtt ServiceRole.Arn
