# A database table as AWS DMS writes it to S3: a full load, then files of inserts, updates and deletes.
# Point the task's S3 endpoint at the landing bucket, with the settings in dms-s3-settings.json:
#   AddColumnName                          gives each CSV file a header
#   IncludeOpForFullLoad                   gives the full load the Op column that changes have
#   TimestampColumnName                    adds each change's commit time, which is the revision
#   UseTaskStartTimeForFullLoadTimestamp   stamps the full load with the task's start, so that a change made
#                                          while it ran outranks it
sources:
  accounts:
    description: The accounts table of the billing database, with every change in history.accounts.
    path: "dms/billing/accounts/**"
    strategy: scd_type2
    primary_key: id
    # Changes in one transaction share a time. The later line then wins.
    revision: committed_at
    deleted_when: "op = 'D'"
    columns: {monthly_fee: "decimal(10,2)"}
