models:
  - name: daily_sales
    description: Paid order lines by day, at each line's latest revision.
    columns:
      - name: order_date
        data_tests: [unique, not_null]
      - name: gmv
        description: What customers paid.
  - name: stock
    description: Units on hand at the newest count.
