version: 2

sources:
  - name: payments
    tables:
      - name: charges
      - name: customers

models:
  - name: stg_charges
    description: Charges that succeeded, less their refunds, in dollars.
    columns:
      - name: charge_id
        data_tests: [unique, not_null]
      - name: customer_id
        data_tests:
          - relationships:
              arguments: {to: "source('payments', 'customers')", field: id}
      - name: currency
        description: Amounts are summed, so there may be only one.
        data_tests:
          - accepted_values:
              arguments: {values: [usd]}

  - name: customer_metrics
    description: One row for each customer, with what they have spent.
    columns:
      - name: customer_id
        data_tests: [unique, not_null]
      - name: country
        data_tests:
          - not_null:
              config: {severity: warn}
