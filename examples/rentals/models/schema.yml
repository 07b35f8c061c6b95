version: 2

sources:
  - name: airbnb
    tables:
      - name: listings
      - name: calendar
      - name: reviews

models:
  - name: stg_listings
    description: The homes that are listed now.
    columns:
      - name: listing_id
        data_tests: [unique, not_null]
      - name: room_type
        data_tests:
          - accepted_values:
              arguments: {values: [Entire home/apt, Private room, Shared room, Hotel room]}

  - name: int_listing_months
    columns:
      - name: listing_id
        data_tests:
          # A scrape's calendar may land before its listings.
          - relationships:
              arguments: {to: "ref('stg_listings')", field: listing_id}
              config: {severity: warn}

  - name: occupancy
    description: Occupancy and revenue of each neighbourhood, by month.
    columns:
      - name: occupancy_id
        data_tests: [unique]

  - name: neighbourhoods
    description: Each neighbourhood over the whole calendar, with its prices and reviews.
    data_tests:
      - dbt_utils.unique_combination_of_columns:
          arguments: {combination_of_columns: [market, neighbourhood]}
