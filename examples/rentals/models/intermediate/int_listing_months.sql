-- A night that is not available counts as booked, although its host may only have blocked it.
SELECT
    listing_id,
    date_trunc('month', date)::date AS month,
    count(*) AS nights,
    count(*) FILTER (WHERE NOT available) AS booked_nights,
    coalesce(sum(price) FILTER (WHERE NOT available), 0) AS revenue
FROM {{ source('airbnb', 'calendar') }}
GROUP BY 1, 2
