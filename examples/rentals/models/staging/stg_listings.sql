SELECT id AS listing_id, market, neighbourhood_cleansed AS neighbourhood, room_type, price
FROM {{ source('airbnb', 'listings') }}
