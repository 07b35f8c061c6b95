AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  For the emulator only. A lake under the names in local.env, with no functions and a workflow that does nothing,
  so that each function can be called by hand.

Resources:
  Landing:
    Type: AWS::S3::Bucket
    Properties:
      BucketName: !Sub ${AWS::StackName}-landing
      VersioningConfiguration: {Status: Enabled}
  Raw:
    Type: AWS::S3::Bucket
    Properties:
      BucketName: !Sub ${AWS::StackName}-raw
  Tables:
    Type: AWS::S3::Bucket
    Properties:
      BucketName: !Sub ${AWS::StackName}-tables
  Ledger:
    Type: AWS::DynamoDB::Table
    Properties:
      TableName: !Sub ${AWS::StackName}-ledger
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
  Workflow:
    Type: AWS::StepFunctions::StateMachine
    Properties:
      StateMachineName: !Ref AWS::StackName
      RoleArn: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/unused
      Definition: {StartAt: Done, States: {Done: {Type: Succeed}}}

Outputs:
  Landing: {Value: !Sub "s3://${Landing}/"}
  RawBucket: {Value: !Ref Raw}
  TablesBucket: {Value: !Ref Tables}
  LedgerTable: {Value: !Ref Ledger}
  StateMachine: {Value: !Ref Workflow}
