# `checkov --skip-download` passes with these findings set aside, each for its reason.
directory: [infra]
skip-path:
  - infra/local.yaml # Only ever deployed to the emulator.
skip-check:
  - CKV_AWS_18 # Access logs: an account's CloudTrail data events cover them without a fourth bucket.
  - CKV_AWS_21 # Versioning of the tables bucket: Delta versions it, raw rebuilds it, and versions would undo vacuum.
  - CKV_AWS_26 # SNS encryption: alarms cannot publish under AWS's own key, and their messages hold no data.
  - CKV_AWS_27 # SQS encryption: the queues use SSE-SQS, which this check does not recognise.
  - CKV_AWS_82 # Enforced workgroup settings would forbid a model's own result folder. The bucket encrypts anyway.
  - CKV_AWS_115 # Reserved concurrency fails on new accounts. The Concurrency parameter caps the functions instead.
  - CKV_AWS_116 # A function's dead-letter queue serves only asynchronous calls. The event queue has its own.
  - CKV_AWS_117 # A VPC needs endpoints or a NAT gateway, which bill by the hour.
  - CKV_AWS_119 # Customer-managed keys bill by the hour. AWS's keys encrypt the ledger,
  - CKV_AWS_158 # the logs,
  - CKV_AWS_173 # and the functions' variables, which hold no secret.
