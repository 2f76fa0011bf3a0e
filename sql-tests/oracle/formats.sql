SELECT to_char(v, '999'), to_char(v, '9999.99'), to_char(v, '0999.90'), to_char(v, 'FM9999.99'), to_char(v, 'FM9990.00'), '.' FROM unnest(ARRAY[0, 0.5, -0.5, -0.001, 12, -12.345, 485.8, 1234567.891, NULL]) v
SELECT to_char(v, 'FM999.'), to_char(v, '999.'), to_char(v, '.99'), to_char(v, 'FM.99'), to_char(v, '9,999,999.99'), '.' FROM unnest(ARRAY[0, 0.5, -0.5, -0.001, 12, -12.345, 485.8, 1234567.891, NULL]) v
SELECT to_char(v, 'FM9G999D99'), to_char(v, 'S999'), to_char(v, '999S'), to_char(v, 'FMS999'), to_char(v, 'FM999S'), '.' FROM unnest(ARRAY[0, 0.5, -0.5, -0.001, 12, -12.345, 485.8, 1234567.891, NULL]) v
SELECT to_char(v, 'MI999'), to_char(v, '999MI'), to_char(v, 'FM999MI'), to_char(v, 'PL999'), to_char(v, '999PL'), '.' FROM unnest(ARRAY[0, 0.5, -0.5, -0.001, 12, -12.345, 485.8, 1234567.891, NULL]) v
SELECT to_char(v, 'SG999'), to_char(v, '9SG99'), to_char(v, '999PR'), to_char(v, 'FM999PR'), to_char(v, '999.99PR'), '.' FROM unnest(ARRAY[0, 0.5, -0.5, -0.001, 12, -12.345, 485.8, 1234567.891, NULL]) v
SELECT to_char(v, 'L999'), to_char(v, '$999%'), to_char(v, '"x\"y"999'), to_char(v, '999th'), to_char(v, 'FM999TH'), '.' FROM unnest(ARRAY[0, 0.5, -0.5, -0.001, 12, -12.345, 485.8, 1234567.891, NULL]) v
SELECT to_char(v, 'RN'), to_char(v, 'FMrn'), to_char(v, '99V99'), to_char(v, '9.99EEEE'), to_char(v, '9 9 9'), '.' FROM unnest(ARRAY[0, 0.5, -0.5, -0.001, 12, -12.345, 485.8, 1234567.891, NULL]) v
SELECT to_char(v, ''), to_char(v, 'FM0.999'), to_char(v, 'FM909.909'), to_char(v, 'S9,999.9'), to_char(v, '999.9S'), '.' FROM unnest(ARRAY[0, 0.5, -0.5, -0.001, 12, -12.345, 485.8, 1234567.891, NULL]) v
SELECT to_char(v, 'FM9,999'), to_char(v, '0,000'), to_char(v, 'FM999.99S'), to_char(v, 'FM999.99PR'), to_char(v, '9990999.9'), '.' FROM unnest(ARRAY[0, 0.5, -0.5, -0.001, 12, -12.345, 485.8, 1234567.891, NULL]) v
SELECT to_char(v, '9990.99'), to_char(v, 'FM999.999'), to_char(v, '9.9EEEE'), to_char(v, '999V9'), to_char(nullif(v, 'Infinity'), '9.99999999999999999'), '.' FROM unnest('{0,0.125,-0.001,2.5,-148.5,1e20,Infinity}'::float8[]) v
SELECT to_char(v, '9999'), to_char(v, 'FM0000'), to_char(v, '999.99'), to_char(v, 'FM9999th'), to_char(v::bigint, '9,999'), to_char(v::real, '9999.9999'), to_char(v::smallint, 'S9999'), to_char(v, '9.9EEEE'), '.' FROM unnest(ARRAY[0, 2, -3, 11, 113, 1023]) v
SELECT to_char(1, '9.9.9')
SELECT to_char(1, 'S9MI')
SELECT to_char(1, '9PR9')
SELECT to_char(1, '9V9.9')
SELECT to_char(1, 'FM9EEEE')
SELECT to_number(t, f)::float8 FROM (VALUES ('12,454.8-', '99G999D9S'), ('-34,338,492', '99G999G999'), ('<564646.654564>', '999999.999999PR'), ('5.01-', 'FM9.999999MI'), ('5 4 4 4 8 . 7 8', '9 9 9 9 9 . 9 9'), ('.01', 'FM9.99'), ('$1,234.56', 'L9,999.99'), ('1234.56', 'L99,999.99'), ('42nd', '99th'), ('123456', '999'), ('1.239', '9.99'), (' -12', '999'), ('+5', 'S9'), ('1,234', 'FM9,999'), ('1234', '99V99'), ('1', ''), (NULL, '9')) t(t, f)
SELECT to_number('1.25', '9.99')
SELECT to_number('abc', '999')
SELECT to_char(t, 'YYYY-MM-DD HH24:MI'), to_char(t, 'MI:SS'), to_char(t, 'SS.MS') FROM (SELECT n, timestamp '1969-12-31 23:59:50' + n * INTERVAL '730 ms' AS t FROM generate_series(1, 20) n) q ORDER BY n
