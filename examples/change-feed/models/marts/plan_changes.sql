SELECT
    id AS account_id,
    _valid_from AS changed_at,
    lag(plan) OVER (PARTITION BY id ORDER BY _valid_from) AS old_plan,
    plan AS new_plan
FROM history.accounts
QUALIFY old_plan <> new_plan
