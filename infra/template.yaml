AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: landfall. Files dropped in a bucket become verified raw copies, current tables and tested marts.

Parameters:
  Architecture:
    Type: String
    AllowedValues: [x86_64, arm64]
    Default: x86_64
    Description: The architecture that the functions were built for.
  CatalogName:
    Type: String
    AllowedPattern: "[a-z][a-z0-9_]*"
    Description: Starts the Glue databases' names, as in <CatalogName>_marts.
  ExistingLandingBucket:
    Type: String
    Default: ""
    Description: A bucket to take files from, in place of a new one. landfall only reads it.
  LandingPrefix:
    Type: String
    Default: ""
    AllowedPattern: "(|[^/].*/)"
    ConstraintDescription: must be empty, or a folder that ends in /
    Description: The folder in the landing bucket that sources' paths start from.
  LandingKeyArn:
    Type: String
    Default: ""
    Description: The KMS key of an existing landing bucket, if it has its own.
  RawLockDays:
    Type: Number
    MinValue: 0
    Default: 0
    Description: Days of S3 Object Lock on each raw file. 0 leaves Object Lock off.
  RawLockMode:
    Type: String
    AllowedValues: [GOVERNANCE, COMPLIANCE]
    Default: GOVERNANCE
    Description: Under COMPLIANCE, nobody can delete a raw file before its lock ends.
  AlarmEmail:
    Type: String
    Default: ""
    Description: An address to subscribe to the alarm topic.
  SweepSchedule:
    Type: String
    Default: rate(1 hour)
    Description: How often to look for lost events, stalled batches and stale sources.
  Concurrency:
    Type: Number
    AllowedValues: [2, 5, 10, 20, 50, 100, 200, 500, 1000]
    Default: 10
    Description: The most ingest functions at once, and the most stage functions for one source or one large file.
  MemoryMb:
    Type: Number
    MinValue: 1024
    MaxValue: 10240
    Default: 3008
    Description: Memory of stage, integrate, present and sweep. New accounts are limited to 3008.
  SpillMb:
    Type: Number
    MinValue: 512
    MaxValue: 10240
    Default: 10240
    Description: Disk of stage, integrate, present and sweep.
  PieceBytes:
    Type: Number
    MinValue: 1
    Default: 268435456
    Description: A file of more than twice this is copied resumably, and staged in pieces of this size.
  WholeFileBytes:
    Type: Number
    MinValue: 1
    Default: 4294967296
    Description: A larger file is refused if it cannot be cut into pieces, as gzip cannot.
  WorkSeconds:
    Type: Number
    MinValue: 0
    MaxValue: 720
    Default: 480
    Description: After this long a function starts nothing new, and the state machine calls it again.
  LogRetentionDays:
    Type: Number
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653]
    Default: 90

Mappings:
  # A reference to a parameter is text, which AWS reads as a number and the emulator does not.
  Numbers:
    "2": {Value: 2}
    "5": {Value: 5}
    "10": {Value: 10}
    "20": {Value: 20}
    "50": {Value: 50}
    "100": {Value: 100}
    "200": {Value: 200}
    "500": {Value: 500}
    "1000": {Value: 1000}

Conditions:
  NewLanding: !Equals [!Ref ExistingLandingBucket, ""]
  HasLandingKey: !Not [!Equals [!Ref LandingKeyArn, ""]]
  LockRaw: !Not [!Equals [!Ref RawLockDays, "0"]]
  HasAlarmEmail: !Not [!Equals [!Ref AlarmEmail, ""]]

Globals:
  Function:
    Runtime: provided.al2023
    Handler: bootstrap
    Architectures: [!Ref Architecture]
    Timeout: 900
    MemorySize: !Ref MemoryMb
    EphemeralStorage: {Size: !Ref SpillMb}
    Environment:
      Variables:
        LANDFALL_STACK: !Ref AWS::StackName
        LANDFALL_LANDING_BUCKET: !If [NewLanding, !Ref LandingBucket, !Ref ExistingLandingBucket]
        LANDFALL_LANDING_PREFIX: !Ref LandingPrefix
        LANDFALL_RAW_BUCKET: !Ref RawBucket
        LANDFALL_TABLES_BUCKET: !Ref TablesBucket
        LANDFALL_LEDGER_TABLE: !Ref LedgerTable
        LANDFALL_CATALOG: !Ref CatalogName
        # Spelled out, because the state machine refers to the functions.
        LANDFALL_STATE_MACHINE: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}
        LANDFALL_CONCURRENCY: !Ref Concurrency
        LANDFALL_WHOLE_FILE_BYTES: !Ref WholeFileBytes
        LANDFALL_PIECE_BYTES: !Ref PieceBytes
        LANDFALL_WORK_SECONDS: !Ref WorkSeconds

Resources:
  # ---- Data. It outlives the stack. ----

  LandingBucket:
    Type: AWS::S3::Bucket
    Condition: NewLanding
    DependsOn: EventQueuePolicy
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      VersioningConfiguration: {Status: Enabled}
      BucketEncryption:
        ServerSideEncryptionConfiguration: [{ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}}]
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}
      LifecycleConfiguration:
        Rules:
          - {Id: unfinished-uploads, Status: Enabled, AbortIncompleteMultipartUpload: {DaysAfterInitiation: 7}}
      NotificationConfiguration:
        QueueConfigurations:
          - {Event: "s3:ObjectCreated:*", Queue: !GetAtt EventQueue.Arn}

  LandingBucketPolicy:
    Type: AWS::S3::BucketPolicy
    Condition: NewLanding
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Bucket: !Ref LandingBucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: TlsOnly
            Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt LandingBucket.Arn, !Sub "${LandingBucket.Arn}/*"]
            Condition:
              Bool: {"aws:SecureTransport": "false"}

  RawBucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      VersioningConfiguration: {Status: Enabled}
      BucketEncryption:
        ServerSideEncryptionConfiguration: [{ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}}]
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}
      LifecycleConfiguration:
        Rules:
          - {Id: unfinished-uploads, Status: Enabled, AbortIncompleteMultipartUpload: {DaysAfterInitiation: 7}}
      ObjectLockEnabled: !If [LockRaw, true, !Ref AWS::NoValue]
      ObjectLockConfiguration: !If
        - LockRaw
        - ObjectLockEnabled: Enabled
          Rule:
            DefaultRetention: {Mode: !Ref RawLockMode, Days: !Ref RawLockDays}
        - !Ref AWS::NoValue

  RawBucketPolicy:
    Type: AWS::S3::BucketPolicy
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Bucket: !Ref RawBucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: TlsOnly
            Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt RawBucket.Arn, !Sub "${RawBucket.Arn}/*"]
            Condition:
              Bool: {"aws:SecureTransport": "false"}
          # The second condition spares a multipart upload's parts, which cannot carry the header.
          - Sid: WriteOnce
            Effect: Deny
            Principal: "*"
            Action: s3:PutObject
            Resource: !Sub ${RawBucket.Arn}/*
            Condition:
              "Null": {"s3:if-none-match": "true"}
              Bool: {"s3:ObjectCreationOperation": "true"}

  TablesBucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration: [{ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}}]
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}
      LifecycleConfiguration:
        Rules:
          - {Id: unfinished-uploads, Status: Enabled, AbortIncompleteMultipartUpload: {DaysAfterInitiation: 7}}
          - {Id: queries, Status: Enabled, Prefix: athena/, ExpirationInDays: 2}
          - {Id: pieces, Status: Enabled, Prefix: work/, ExpirationInDays: 2}

  TablesBucketPolicy:
    Type: AWS::S3::BucketPolicy
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Bucket: !Ref TablesBucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: TlsOnly
            Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt TablesBucket.Arn, !Sub "${TablesBucket.Arn}/*"]
            Condition:
              Bool: {"aws:SecureTransport": "false"}

  LedgerTable:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}

  # ---- Events ----

  EventQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      # Just over ingest's timeout and batching window.
      VisibilityTimeout: 960
      MessageRetentionPeriod: 345600
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn, maxReceiveCount: 5}

  DeadLetterQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600

  EventQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref EventQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # A new bucket has no name until this policy exists. ingest refuses events of any other bucket.
          - Effect: Allow
            Principal: {Service: s3.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt EventQueue.Arn
            Condition:
              StringEquals: {"aws:SourceAccount": !Ref AWS::AccountId}

  # ---- Functions. Each has a role of its own, and none may delete from raw. ----

  # A missing file is a 404 only to a caller that may list the bucket.
  EveryStep:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: The project, the lake's format, the ledger and the workflow
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: s3:ListBucket
            Resource: [!GetAtt RawBucket.Arn, !GetAtt TablesBucket.Arn]
          - Effect: Allow
            Action: s3:GetObject
            Resource: [!Sub "${RawBucket.Arn}/*", !Sub "${TablesBucket.Arn}/projects/*"]
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject]
            Resource: !Sub ${TablesBucket.Arn}/ledger/*
          - Effect: Allow
            Action: [dynamodb:BatchGetItem, dynamodb:Query, dynamodb:PutItem, dynamodb:DeleteItem]
            Resource: !GetAtt LedgerTable.Arn
          - Effect: Allow
            Action: states:StartExecution
            Resource: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}

  CopyLandingToRaw:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Read landing, and add to raw
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:ListBucket, s3:ListBucketVersions]
            Resource: !If [NewLanding, !GetAtt LandingBucket.Arn, !Sub "arn:${AWS::Partition}:s3:::${ExistingLandingBucket}"]
          - Effect: Allow
            Action: [s3:GetObject, s3:GetObjectVersion]
            Resource: !If
              - NewLanding
              - !Sub ${LandingBucket.Arn}/${LandingPrefix}*
              - !Sub arn:${AWS::Partition}:s3:::${ExistingLandingBucket}/${LandingPrefix}*
          - !If [HasLandingKey, {Effect: Allow, Action: "kms:Decrypt", Resource: !Ref LandingKeyArn}, !Ref AWS::NoValue]
          - Effect: Allow
            Action: [s3:PutObject, s3:AbortMultipartUpload, s3:ListMultipartUploadParts]
            Resource: !Sub ${RawBucket.Arn}/*

  Ingest:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: ../dist/lambdas/ingest.zip
      # One whole core.
      MemorySize: 1769
      EphemeralStorage: {Size: 512}
      LoggingConfig: {LogGroup: !Ref FunctionLogs}
      Policies: [!Ref EveryStep, !Ref CopyLandingToRaw]
      Events:
        Landed:
          Type: SQS
          Properties:
            Queue: !GetAtt EventQueue.Arn
            BatchSize: 100
            MaximumBatchingWindowInSeconds: 2
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: !FindInMap [Numbers, !Ref Concurrency, Value]}

  Stage:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: ../dist/lambdas/stage.zip
      LoggingConfig: {LogGroup: !Ref FunctionLogs}
      Policies:
        - !Ref EveryStep
        - Statement:
            - Effect: Allow
              Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
              Resource: [!Sub "${TablesBucket.Arn}/staged/*", !Sub "${TablesBucket.Arn}/quarantine/*"]
            - Effect: Allow
              Action: [s3:GetObject, s3:PutObject]
              Resource: !Sub ${TablesBucket.Arn}/work/*

  Integrate:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: ../dist/lambdas/integrate.zip
      LoggingConfig: {LogGroup: !Ref FunctionLogs}
      Policies:
        - !Ref EveryStep
        - Statement:
            - Effect: Allow
              Action: s3:GetObject
              Resource: !Sub ${TablesBucket.Arn}/staged/*
            - Effect: Allow
              Action: [s3:GetObject, s3:PutObject, s3:AbortMultipartUpload]
              Resource:
                - !Sub ${TablesBucket.Arn}/integration/*
                - !Sub ${TablesBucket.Arn}/history/*
                - !Sub ${TablesBucket.Arn}/work/merges/*

  Present:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: ../dist/lambdas/present.zip
      LoggingConfig: {LogGroup: !Ref FunctionLogs}
      Policies:
        - !Ref EveryStep
        - Statement:
            - Effect: Allow
              Action: s3:GetObject
              Resource: !Sub ${TablesBucket.Arn}/*
            - Effect: Allow
              Action: [s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
              Resource:
                - !Sub ${TablesBucket.Arn}/staging/*
                - !Sub ${TablesBucket.Arn}/intermediate/*
                - !Sub ${TablesBucket.Arn}/marts/*
                - !Sub ${TablesBucket.Arn}/athena/*
            - Effect: Allow
              Action: [glue:GetTables, glue:CreateTable, glue:UpdateTable, glue:DeleteTable]
              Resource:
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${StagingDatabase}
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${StagingDatabase}/*
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${IntermediateDatabase}
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${IntermediateDatabase}/*
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${MartsDatabase}
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${MartsDatabase}/*
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${IntegrationDatabase}
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${IntegrationDatabase}/*
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${HistoryDatabase}
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${HistoryDatabase}/*
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${AthenaDatabase}
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${AthenaDatabase}/*

  Sweep:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: ../dist/lambdas/sweep.zip
      LoggingConfig: {LogGroup: !Ref FunctionLogs}
      Policies:
        - !Ref EveryStep
        - !Ref CopyLandingToRaw
        # Upkeep compacts and vacuums every table.
        - Statement:
            - Effect: Allow
              Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
              Resource: !Sub ${TablesBucket.Arn}/*

  FunctionLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  # ---- Workflow ----

  Pipeline:
    Type: AWS::Serverless::StateMachine
    Properties:
      Name: !Ref AWS::StackName
      DefinitionUri: pipeline.asl.json
      DefinitionSubstitutions:
        Partition: !Ref AWS::Partition
        Ingest: !GetAtt Ingest.Arn
        Stage: !GetAtt Stage.Arn
        Integrate: !GetAtt Integrate.Arn
        Present: !GetAtt Present.Arn
        Sweep: !GetAtt Sweep.Arn
        WorkGroup: !Ref WorkGroup
      Events:
        Sweep:
          Type: Schedule
          Properties:
            Schedule: !Ref SweepSchedule
            Input: '{"next": "sweep", "scheduled": true}'
      Policies:
        - Statement:
            - Effect: Allow
              Action: lambda:InvokeFunction
              Resource: [!GetAtt Ingest.Arn, !GetAtt Stage.Arn, !GetAtt Integrate.Arn, !GetAtt Present.Arn, !GetAtt Sweep.Arn]
            # A sweep's children and a Distributed Map's pieces are executions of this same state machine.
            - Effect: Allow
              Action: [states:StartExecution, states:DescribeExecution, states:StopExecution]
              Resource:
                - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}
                - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:${AWS::StackName}:*
                - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:${AWS::StackName}/*
            - Effect: Allow
              Action: [events:PutTargets, events:PutRule, events:DescribeRule]
              Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:rule/StepFunctionsGetEventsForStepFunctionsExecutionRule
            # Athena reads and writes with this role, so a model can see only its pinned inputs.
            - Effect: Allow
              Action: [athena:StartQueryExecution, athena:GetQueryExecution]
              Resource: !Sub arn:${AWS::Partition}:athena:${AWS::Region}:${AWS::AccountId}:workgroup/${WorkGroup}
            - Effect: Allow
              Action: [glue:GetDatabase, glue:GetTable, glue:GetPartitions, glue:CreateTable, glue:UpdateTable]
              Resource:
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${AthenaDatabase}
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${AthenaDatabase}/*
            - Effect: Allow
              Action: [s3:GetBucketLocation, s3:ListBucket, s3:ListBucketMultipartUploads]
              Resource: !GetAtt TablesBucket.Arn
            - Effect: Allow
              Action: [s3:GetObject, s3:PutObject, s3:AbortMultipartUpload, s3:ListMultipartUploadParts]
              Resource: !Sub ${TablesBucket.Arn}/athena/*

  # ---- Catalog ----

  StagingDatabase:
    Type: AWS::Glue::Database
    Properties:
      CatalogId: !Ref AWS::AccountId
      DatabaseInput: {Name: !Sub "${CatalogName}_staging"}

  IntermediateDatabase:
    Type: AWS::Glue::Database
    Properties:
      CatalogId: !Ref AWS::AccountId
      DatabaseInput: {Name: !Sub "${CatalogName}_intermediate"}

  MartsDatabase:
    Type: AWS::Glue::Database
    Properties:
      CatalogId: !Ref AWS::AccountId
      DatabaseInput: {Name: !Sub "${CatalogName}_marts"}

  IntegrationDatabase:
    Type: AWS::Glue::Database
    Properties:
      CatalogId: !Ref AWS::AccountId
      DatabaseInput: {Name: !Sub "${CatalogName}_integration"}

  HistoryDatabase:
    Type: AWS::Glue::Database
    Properties:
      CatalogId: !Ref AWS::AccountId
      DatabaseInput: {Name: !Sub "${CatalogName}_history"}

  # The pinned inputs and the result of a model that is running on Athena.
  AthenaDatabase:
    Type: AWS::Glue::Database
    Properties:
      CatalogId: !Ref AWS::AccountId
      DatabaseInput: {Name: !Sub "${CatalogName}_athena"}

  WorkGroup:
    Type: AWS::Athena::WorkGroup
    Properties:
      Name: !Ref AWS::StackName
      RecursiveDeleteOption: true
      WorkGroupConfiguration:
        # A model's query names the folder of its result, which an enforced location would forbid.
        EnforceWorkGroupConfiguration: false
        EngineVersion: {SelectedEngineVersion: Athena engine version 3}
        ResultConfiguration:
          OutputLocation: !Sub s3://${TablesBucket}/athena/results/
          EncryptionConfiguration: {EncryptionOption: SSE_S3}

  # ---- Alarms. docs/runbook.md has a section for each. ----

  AlarmTopic:
    Type: AWS::SNS::Topic

  AlarmSubscription:
    Type: AWS::SNS::Subscription
    Condition: HasAlarmEmail
    Properties:
      TopicArn: !Ref AlarmTopic
      Protocol: email
      Endpoint: !Ref AlarmEmail

  DeadLetters:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Events that ingest failed on five times.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt DeadLetterQueue.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  FailedExecutions:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A step failed for good. Its batches carry the cause.
      Namespace: AWS/States
      MetricName: ExecutionsFailed
      Dimensions: [{Name: StateMachineArn, Value: !Ref Pipeline}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  SetAside:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Rows were quarantined, or files were rejected, unreadable or matched by no source.
      Namespace: landfall
      MetricName: SetAside
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  FailedTests:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A failed test or control held a release back.
      Namespace: landfall
      MetricName: ReleasesHeldBack
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  MissedFiles:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A file was overwritten or deleted before it was copied.
      Namespace: landfall
      MetricName: FilesMissed
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  StaleSources:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A source has had no file for longer than its error_after.
      Namespace: landfall
      MetricName: SourcesStale
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      # Only a sweep reports it, so the state holds from one to the next.
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region}
      DashboardBody: !Sub |
        {"widgets": [
          {"type": "alarm", "width": 24, "height": 3, "properties": {"title": "Alarms", "alarms": [
            "${DeadLetters.Arn}", "${FailedExecutions.Arn}", "${SetAside.Arn}",
            "${FailedTests.Arn}", "${MissedFiles.Arn}", "${StaleSources.Arn}"]}},
          {"type": "metric", "width": 8, "properties": {"title": "Files", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
            ["landfall", "FilesReceived", "Stack", "${AWS::StackName}"], [".", "FilesRejected", ".", "."],
            [".", "FilesUnmatched", ".", "."], [".", "FilesUnreadable", ".", "."], [".", "FilesMissed", ".", "."]]}},
          {"type": "metric", "width": 8, "properties": {"title": "Bytes", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
            ["landfall", "BytesReceived", "Stack", "${AWS::StackName}"]]}},
          {"type": "metric", "width": 8, "properties": {"title": "Rows", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
            ["landfall", "RowsStaged", "Stack", "${AWS::StackName}"], [".", "RowsQuarantined", ".", "."]]}},
          {"type": "metric", "width": 8, "properties": {"title": "Releases", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
            ["landfall", "Releases", "Stack", "${AWS::StackName}"], [".", "ReleasesHeldBack", ".", "."]]}},
          {"type": "metric", "width": 8, "properties": {"title": "Seconds from landing to release", "region": "${AWS::Region}", "stat": "Maximum", "metrics": [
            ["landfall", "SecondsToRelease", "Stack", "${AWS::StackName}"]]}},
          {"type": "metric", "width": 8, "properties": {"title": "Sources without a recent file", "region": "${AWS::Region}", "stat": "Maximum", "metrics": [
            ["landfall", "SourcesLate", "Stack", "${AWS::StackName}"], [".", "SourcesStale", ".", "."]]}},
          {"type": "metric", "width": 12, "properties": {"title": "Executions", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
            ["AWS/States", "ExecutionsSucceeded", "StateMachineArn", "${Pipeline}"], [".", "ExecutionsFailed", ".", "."]]}},
          {"type": "metric", "width": 12, "properties": {"title": "Age of the oldest event", "region": "${AWS::Region}", "stat": "Maximum", "metrics": [
            ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${EventQueue.QueueName}"]]}}
        ]}

Outputs:
  Landing:
    Description: Drop files here
    Value: !If [NewLanding, !Sub "s3://${LandingBucket}/${LandingPrefix}", !Sub "s3://${ExistingLandingBucket}/${LandingPrefix}"]
  RawBucket: {Value: !Ref RawBucket}
  TablesBucket: {Value: !Ref TablesBucket}
  LedgerTable: {Value: !Ref LedgerTable}
  StateMachine: {Value: !Ref Pipeline}
  EventQueue: {Value: !GetAtt EventQueue.Arn}
  DeadLetterQueue: {Value: !GetAtt DeadLetterQueue.Arn}
  AlarmTopic: {Value: !Ref AlarmTopic}
  MartsDatabase: {Value: !Ref MartsDatabase}
  WorkGroup: {Value: !Ref WorkGroup}
  Logs: {Value: !Ref FunctionLogs}
