# AtlasMart is a small shop. Its till exports order lines, and its warehouse exports stock counts.
sources:
  sales:
    description: Order lines. A corrected line comes again with a higher revision.
    primary_key: [order_id, line_no]
    revision: revision_no
    # With declared types, a bad value goes to quarantine whichever file comes first.
    columns:
      order_id: text
      line_no: integer
      revision_no: integer
      order_date: date
      status: text
      quantity: integer
      amount: decimal(12,2)
      cost: decimal(12,2)
    checks: ["quantity > 0"]

  inventory:
    description: A full count of the stock. The newest count replaces the others.
    strategy: snapshot
    primary_key: [warehouse, sku]
    revision: _file

controls:
  # Recorded with each release. The release is held back if the mart and the order lines disagree.
  paid_gmv:
    sql: SELECT sum(gmv) FROM {{ ref('daily_sales') }}
    equals: SELECT sum(amount) FROM {{ ref('stg_sales') }} WHERE status = 'paid'
