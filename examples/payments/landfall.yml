# A payment provider's exports, with amounts in cents: charges -> lifetime value -> segments -> customer metrics.
sources:
  charges:
    description: Every charge. One that is refunded comes again with a later `updated`.
    primary_key: id
    revision: updated
    checks: ["amount > 0", "amount_refunded BETWEEN 0 AND amount"]

  customers:
    description: Customers, with every change kept in history.customers.
    strategy: scd_type2
    primary_key: id
    revision: updated

vars:
  # The least lifetime value of each segment, the highest first.
  segments:
    - {name: high, from: 200}
    - {name: middle, from: 50}
    - {name: low, from: 0.01}
  lapsed_after_days: 90

controls:
  net_revenue:
    sql: SELECT sum(lifetime_value) FROM {{ ref('customer_metrics') }}
    equals: SELECT sum(net_amount) FROM {{ ref('stg_charges') }}
