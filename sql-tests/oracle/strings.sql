SELECT 'a' || 'b', 'a' || 1, 1.50 || 'a', 'a' || NULL, 'a' || true, 'at ' || DATE '2024-01-01', 'a'::varchar || 'b'::varchar, '\x01'::bytea || '\x02', 'a' || 1 + 2
SELECT 1 || 2
SELECT k || id, k || '-' || p, concat(k, v, p), concat_ws('/', k, v, id) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT concat('a', NULL, 1, true, 1.50, TIMESTAMPTZ '2024-01-01', ARRAY[1, 2]), concat(NULL), concat_ws(NULL, 'a'), concat_ws(',', NULL, 'a', '', 'b')
SELECT length('héllo'), char_length(''), octet_length('héllo'), bit_length('a'), length('\x0102'::bytea), length(NULL), upper('héllo'), lower('ÀB'), initcap('hello wORLD-x y2k'), reverse('aé'), ascii('é'), ascii(''), chr(233)
SELECT chr(0)
SELECT chr(-1)
SELECT substr('héllo', 2), substr('hello', 0, 3), substr('hello', -5, 3), substring('hello' FROM 2 FOR 2), substring('hello' FOR 2), substring('hello', 9), substr('\x010203'::bytea, 2, 1), substr('abc', 2, 2147483647)
SELECT substr('a', 1, -1)
SELECT substr('abc', 1::int8)
SELECT substring('foobar' FROM 'o.b'), substring('foobar' FROM 'o(.)b'), substring('a' FROM 'x')
SELECT left('héllo', 2), left('hello', -2), right('hello', 2), right('hello', -2), left('a', 0), left(NULL, 1), right('a', -2147483647)
SELECT trim('  a '), trim(LEADING 'x' FROM 'xxaxx'), trim(TRAILING 'xy' FROM 'axy'), trim(BOTH 'x' FROM 'xax'), btrim('xyaxy', 'yx'), ltrim(' a'), length(rtrim(E'a\t ')), trim('xax', 'x')
SELECT position('l' IN 'héllo'), strpos('a', ''), strpos('a', 'b'), starts_with('abc', 'ab'), 'abc' ^@ 'b'
SELECT left(k, v), right(k, id), strpos(k, 'a'), upper(k), length(k), btrim(k, 'a'), md5(k), translate(k, 'a', 'z'), starts_with(k, 'a'), left('hello', id), btrim('aba', k) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT replace('abab', 'a', 'xx'), replace('a', '', 'x'), translate('12345', '143', 'ax'), repeat('ab', 2), repeat('a', -1), overlay('hello' PLACING 'XX' FROM 2), overlay('hello' PLACING 'X' FROM 2 FOR 3)
SELECT lpad('a', 4, 'xy'), rpad('é', 3), lpad('hello', 2), lpad('a', -1), rpad('a', 3, ''), lpad(5::text, 3, '0')
SELECT repeat('ab', 2000000000)
SELECT split_part('a,b,c', ',', 2), split_part('a,b,c', ',', -1), split_part('a', ',', 3), split_part('a', '', 1)
SELECT split_part('a', ',', 0)
SELECT format('%s-%s %%', 1, NULL), format('%I %L %L', 'A b', 'it''s', NULL), format('%2$s %1$s %s', 'a', 'b'), format('|%5s|%-5s|', 'a', 'b'), format(NULL), format('x')
SELECT format('%s')
SELECT format('%d', 1)
SELECT quote_ident('a'), quote_ident('select'), quote_ident('A"'), quote_literal('a''b'), quote_literal(E'a\\'), quote_literal(1), quote_nullable(NULL)
SELECT md5('a'), md5('a'::bytea), sha256('a'), encode('abc', 'hex'), encode('ab', 'base64'), decode('YWI=', 'base64'), decode('0A', 'hex'), convert_from('\xc3a9', 'UTF8'), convert_to('é', 'utf8'), encode(repeat('a', 60)::bytea, 'base64')
SELECT decode('x', 'hex')
SELECT convert_from('\xff', 'UTF8')
SELECT 'abc' LIKE 'a%', 'abc' LIKE '_b_', 'abc' NOT LIKE 'A%', 'abc' ILIKE 'A%', 'a%' LIKE 'a\%', 'a_' LIKE 'a#_' ESCAPE '#', 'a\b' LIKE 'a\b' ESCAPE '', NULL LIKE 'a', E'a\nb' LIKE 'a_b', 'abc' ~~ 'a%', 'a.c' LIKE 'a.c', 'ab' LIKE 'a\b'
SELECT 1 LIKE '1'
SELECT 'a' LIKE 'a' ESCAPE 'xy'
SELECT k LIKE 'a%', 'ab' LIKE k || '%', k NOT ILIKE 'B', k ~ '^a', k LIKE ANY (ARRAY['a%', 'c']) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT 'a' NOT LIKE ALL (ARRAY['b', 'c']), 'a' ILIKE ANY ('{A,b}')
SELECT 'abc' SIMILAR TO 'a%', 'abc' SIMILAR TO '(a|b)_c', 'abc' SIMILAR TO 'a', 'a.c' NOT SIMILAR TO 'a.c', 'a1' SIMILAR TO '[a-z][0-9]+'
SELECT 'abc' ~ 'b', 'abc' ~* 'B', 'abc' !~ '^b', 'abc' !~* 'B', E'a\nb' ~ 'a.b', 'a b' ~ '\mb\M', 'a1' ~ '[[:alpha:]]\d', regexp_like('A', 'a', 'i')
SELECT 'a' ~ '('
SELECT regexp_replace('abab', 'a', 'x'), regexp_replace('abab', 'A', 'x', 'gi'), regexp_replace('ab', '(a)(b)', '\2\1\&$1\\'), regexp_replace('abc', '', '-', 'g'), regexp_count('aaa', 'a'), regexp_substr('ab12', '\d+')
SELECT regexp_replace('a', 'a', 'b', 'z')
SELECT regexp_match('a=1', '(\w)=(\d)(x)?'), regexp_match('abc', 'b'), regexp_match('a', 'x'), (regexp_match('a=1', '=(.)'))[1], regexp_split_to_array('a, b,c', ',\s*'), regexp_split_to_array('abc', ''), regexp_split_to_array(',a,', ','), regexp_split_to_array('a b', '\s*')
SELECT regexp_match('a', 'a', 'g')
SELECT E'a\nb', $$it's$$, U&'\00e9', 'a''b'
SELECT regexp_replace('abc', 'b*', 'X', 'g'), regexp_replace('aab é', '(a*)', '<\1>', 'g'), regexp_replace('a1b22', '(\d)|(x)', '\2\1\1', 'g'), regexp_replace('ab', 'b', '\\1')
SELECT split_part(t, s, n), replace(t, s, '-'), length(t) FROM unnest(ARRAY['a/b//c/a long stretch without any/d', 'aaaaa', 'é/ü/and sixteen more bytes/', '']) t, unnest(ARRAY['/', 'aa', 'ü']) s, unnest(ARRAY[1, 2, 5, 6, 7, -1, -3, -7]) n ORDER BY t COLLATE "C", s COLLATE "C", n
