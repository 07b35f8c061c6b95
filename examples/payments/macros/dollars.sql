{# Multiplying keeps the amount an exact decimal. `/` would give a float. #}
{% macro dollars(cents) -%}
    ({{ cents }}) * 0.01
{%- endmacro %}
