SELECT 1, 2147483648, -2147483648, 9223372036854775808, 1.5, 1e3, 1.5e-3, .5, 5., -0.0
SELECT 2147483647 + 1
SELECT -2147483648 - 1
SELECT 9223372036854775807 + 1
SELECT 65536 * 65536
SELECT 32767::int2 + 1::int2
SELECT 32767::int2 + 1, 1::int2 + 1::int8, 1::int2 * 2::int2
SELECT (-2147483648) / -1
SELECT (-2147483648) % -1, -7 / 2, -7 % 2, 7 % -2, mod(7, 3)
SELECT 1 / 0
SELECT 1 % 0
SELECT 1.0 / 0
SELECT 1.0 % 0
SELECT 1::float8 / 0
SELECT 0::float8 / 0
SELECT 'nan'::float8 / 0, 'inf'::float8 - 'inf'::float8 = 'nan', 'inf'::float8 * 0 > 1e308::float8
SELECT 1e308::float8 * 10
SELECT 1e-308::float8 * 1e-308::float8
SELECT 1e38::real * 10::real
SELECT 1::real + 1, 1::real + 1::real, 1::real + 1.5, 1::real * 2::float8, 0.1::real = 0.1, 0.5::real = 0.5
SELECT -(-2147483647 - 1)
SELECT abs(-2147483647 - 1)
SELECT abs(-5), abs(-5.50), abs(-5::int8), abs(-5.5::real), @ -3, +3, - - 3
SELECT 2 ^ 10, 2 ^ 0.5::float8, -2 ^ 2, 2 ^ -1, 2 ^ 3 ^ 2, |/ 16, ||/ 8
SELECT 0 ^ -1
SELECT (-8) ^ 0.5::float8
SELECT 10 ^ 400
SELECT 2.0 ^ 3, power(1.5, 2), round(power(2, 0.5), 10), round((-2.0) ^ 3, 1), round(10 ^ -2.0, 4)
SELECT 5 & 3, 5 | 3, 5 # 3, ~5, 1 << 4, -16 >> 2, 1::int8 << 40, 1 << 33, 1::int2 << 15
SELECT 1 + 2 << 3, 1 | 2 & 4, 6 # 3 + 1
SELECT 1.5 + 2.25, 1.50 - 2, 1.5 * 2.25, 7.5 % 2, -7.5 % 2, div(7.5, 2), 0.1 + 0.2 = 0.3
SELECT 10 / 4.0, 10.0 / 4, 100 / 3.0, 22 / 7.0, 5 / 2
SELECT 99999999999999999999999999999999999999 - 1, 9999999999999999999 * 9999999999999999999
SELECT round(2.5), round(-2.5), round(2.5::float8), round(3.5::float8), round(5), round(2.567, 2), round(1234.5, -2), round(2.5, 3), round(5, 1)
SELECT round(2.5::float8, 1)
SELECT round(9.99, 1), round(999.5), round(0.4), round(1.5, -40), round(1.5, NULL)
SELECT trunc(2.78), trunc(-2.78, 1), trunc(2.78::float8), ceil(2.1), ceil(-2.1), floor(-2.1), ceiling(2.1::float8), floor(5)
SELECT sign(-2.5), sign(0), sign(3::float8)
SELECT sqrt(16), sqrt(2::float8), round(sqrt(2.0), 12), ln(2.0), exp(1.0), log(100.0), log(2, 8.0), log(1000), exp(1), ln(1)
SELECT sqrt(-1)
SELECT sqrt(-1.0)
SELECT ln(0)
SELECT ln(-1.0)
SELECT log(1.0, 5.0)
SELECT exp(1000)
SELECT exp(-1000)
SELECT asin(2)
SELECT sin(0), cos(0), atan2(1, 1), pi(), degrees(pi()), radians(180), cbrt(8), tanh(0)
SELECT gcd(12, 18), lcm(4, 6), gcd(0, 0), factorial(20), width_bucket(5.35::float8, 0.024, 10.06, 5), width_bucket(-1, 0, 10, 5), width_bucket(10, 0, 10, 5)
SELECT lcm(2147483647, 2147483646)
SELECT 2.5::int, 3.5::int, 2.5::float8::int, -2.5::int, 1.005::numeric(4,2), 1.50::numeric, 5::numeric, '1.250'::numeric, 0.1::float8::numeric
SELECT 1000::numeric(3,1)
SELECT 3000000000::int
SELECT 'abc'::int
SELECT '1.5'::int
SELECT 1 + '2', '2' * 1.5, 1.5 + '2.25', 2::int8 - NULL, '3' / 2::float8
SELECT 1 + '1.5'
SELECT '1' + '2'
SELECT 1 + 'a'::text
SELECT 1 + true
SELECT - 'a'::text
SELECT x + 1 FROM (VALUES (1), (NULL), (2147483646)) t(x)
SELECT x + 1 FROM (VALUES (1), (NULL), (2147483647)) t(x)
SELECT 10 - x, x * x, 100 / x FROM (VALUES (1), (NULL), (7)) t(x)
SELECT id, p * v, p + v, v / id, p * p, -p, round(p, 1), round(p * 1.1, 2) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT x FROM (VALUES (0::float8), ('-0'), ('nan'), ('inf'), (NULL), (-1)) t(x) WHERE x >= 0
SELECT x IN (0, 1, 2, 3, 4, 5), x = 0, x = ANY(ARRAY[0::float8]) FROM (VALUES ('-0'::float8), ('nan')) t(x)
SELECT x, y FROM (VALUES (0::float8, 1), ('-0', 2), ('nan', 3), (0, 4), ('-inf', 5)) t(x, y) ORDER BY x, y
SELECT count(DISTINCT x) FROM (VALUES (0::float8), ('-0'), ('nan'), ('inf'::float8 - 'inf'::float8)) t(x)
SELECT count(*) FROM (VALUES (0::float8), ('-0'), ('nan'), ('nan')) t(x) GROUP BY x
SELECT 1.10 = 1.1, 1 < 1.5, 9007199254740993 = 9007199254740992::float8, 1e20::float8 > 1.5, 12345678901234567890 > 0.123456789
SELECT p = '1.501', p < '1.501', p IN ('1.5', 3), p = ANY('{1.499,3}') FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT greatest(1, 2.5, NULL), least(1, 2::int8), greatest('a', 'b'), greatest(NULL, NULL), least(1::float8, 'nan')
SELECT nullif(1, 1), nullif(1, 2::int8), nullif(1, 2.5), nullif(1.5, 2.25), nullif('a', 'b'), nullif(NULL, 1)
SELECT round(100.0 * 7 / 9, 2), round(7::numeric / 9, 4), round(sum(v) * 1.0 / count(*), 1), round(avg(v), 2), round(avg(p) * avg(v), 5) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT round(x::numeric, 2) FROM (VALUES (2.675::float8), (1e15), (0.001)) t(x)
SELECT to_hex(255), to_hex(-1), to_hex(4294967296)
SELECT 1::float, 1::float(24), 1::float4, 1::double precision, 1::dec(3,1), 1::smallint, int4('5'), float8(1)
