SELECT
    customer_id,
    count(*) AS purchases,
    sum(net_amount) AS lifetime_value,
    min(charged_on) AS first_purchase,
    max(charged_on) AS last_purchase
FROM {{ ref('stg_charges') }}
GROUP BY customer_id
