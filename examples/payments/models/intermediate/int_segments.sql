SELECT
    customer_id,
    CASE
        {%- for segment in var('segments') %}
        WHEN lifetime_value >= {{ segment['from'] }} THEN '{{ segment['name'] }}'
        {%- endfor %}
    END AS segment,
    rank() OVER (ORDER BY lifetime_value DESC) AS value_rank,
    -- Against the newest purchase of all, so that the result follows from the files alone.
    datediff('day', last_purchase, max(last_purchase) OVER ()) > {{ var('lapsed_after_days') }} AS lapsed
FROM {{ ref('int_lifetime_value') }}
