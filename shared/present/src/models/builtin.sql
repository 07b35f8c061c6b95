{# The tests and macros that every project has. A project's own of the same name takes their place. #}

{% test unique(model, column_name) %}
SELECT {{ column_name }}, count(*) AS n_rows FROM {{ model }}
WHERE {{ column_name }} IS NOT NULL GROUP BY {{ column_name }} HAVING count(*) > 1
{% endtest %}

{% test not_null(model, column_name) %}
SELECT * FROM {{ model }} WHERE {{ column_name }} IS NULL
{% endtest %}

{% test accepted_values(model, column_name, values, quote=true) %}
SELECT {{ column_name }} AS unexpected_value, * FROM {{ model }} WHERE {{ column_name }} NOT IN (
{%- for value in values -%}
  {%- if quote and value is not boolean %}'{{ value | string | replace("'", "''") }}'{% else %}{{ value }}{% endif -%}
  {%- if not loop.last %}, {% endif -%}
{%- endfor -%}
)
{% endtest %}

{% test relationships(model, column_name, to, field) %}
SELECT * FROM (SELECT {{ column_name }} AS missing_value, * FROM {{ model }}) child
WHERE missing_value IS NOT NULL
  AND NOT EXISTS (SELECT 1 FROM (SELECT {{ field }} AS parent_value FROM {{ to }}) parent WHERE parent_value = missing_value)
{% endtest %}

{% test dbt_utils__unique_combination_of_columns(model, combination_of_columns, quote_columns=false) %}
{% set mark = '"' if quote_columns else '' %}
{% set columns = mark ~ (combination_of_columns | join(mark ~ ', ' ~ mark)) ~ mark %}
SELECT {{ columns }}, count(*) AS n_rows FROM {{ model }} GROUP BY {{ columns }} HAVING count(*) > 1
{% endtest %}

{% test dbt_utils__expression_is_true(model, expression, column_name='') %}
SELECT * FROM {{ model }} WHERE NOT ({{ column_name }} {{ expression }})
{% endtest %}

{# The same keys as dbt_utils gives, so that they still join with those in a warehouse. #}
{% macro dbt_utils__generate_surrogate_key(field_list) -%}
{%- if field_list is string %}{{ exceptions.raise_compiler_error('generate_surrogate_key takes a list of columns') }}{% endif -%}
md5(
{%- for field in field_list -%}
  coalesce(CAST({{ field }} AS TEXT), '_dbt_utils_surrogate_key_null_'){% if not loop.last %} || '-' || {% endif %}
{%- endfor -%}
)
{%- endmacro %}

{% macro dbt_utils__safe_divide(numerator, denominator) %}(({{ numerator }}) / nullif({{ denominator }}, 0)){% endmacro %}

{% macro dbt__date_trunc(datepart, date) %}date_trunc('{{ datepart }}', {{ date }}){% endmacro %}
{% macro dbt__datediff(first_date, second_date, datepart) %}datediff('{{ datepart }}', {{ first_date }}, {{ second_date }}){% endmacro %}
{% macro dbt__dateadd(datepart, interval, from_date_or_timestamp) %}dateadd('{{ datepart }}', {{ interval }}, {{ from_date_or_timestamp }}){% endmacro %}
{% macro dbt__current_timestamp() %}now(){% endmacro %}
{% macro dbt__type_string() %}TEXT{% endmacro %}
{% macro dbt__type_int() %}BIGINT{% endmacro %}
{% macro dbt__type_bigint() %}BIGINT{% endmacro %}
{% macro dbt__type_float() %}DOUBLE{% endmacro %}
{% macro dbt__type_numeric() %}DECIMAL(28,6){% endmacro %}
{% macro dbt__type_boolean() %}BOOLEAN{% endmacro %}
{% macro dbt__type_timestamp() %}TIMESTAMP{% endmacro %}
