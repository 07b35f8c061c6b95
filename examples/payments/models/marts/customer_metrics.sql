SELECT
    customers.id AS customer_id,
    customers.country,
    coalesce(spend.purchases, 0) AS purchases,
    coalesce(spend.lifetime_value, 0) AS lifetime_value,
    spend.lifetime_value / spend.purchases AS mean_purchase,
    datediff('day', spend.first_purchase, spend.last_purchase) AS days_active,
    coalesce(segments.segment, 'none') AS segment,
    segments.value_rank,
    segments.lapsed
FROM {{ source('payments', 'customers') }} AS customers
LEFT JOIN {{ ref('int_lifetime_value') }} AS spend ON spend.customer_id = customers.id
LEFT JOIN {{ ref('int_segments') }} AS segments ON segments.customer_id = customers.id
