SELECT
    order_date,
    count(*) AS lines,
    count(DISTINCT order_id) AS orders,
    sum(quantity) AS units,
    sum(amount) AS gmv,
    sum(cost) AS cost,
    sum(amount - cost) AS profit
FROM {{ ref('stg_sales') }}
WHERE status = 'paid'
GROUP BY order_date
