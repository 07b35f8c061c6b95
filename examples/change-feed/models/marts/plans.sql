SELECT plan, count(*) AS accounts, sum(monthly_fee) AS monthly_revenue
FROM {{ ref('accounts') }}
GROUP BY plan
