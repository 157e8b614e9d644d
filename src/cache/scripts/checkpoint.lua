-- Replaces a rule set's record if it is the one expected, or is gone.
-- ARGV: format, rule set, expected record or '*', new record, the rules or '', the tables.
local record, rules = ARGV[2] .. ':record', ARGV[2] .. ':rules'
local held = redis.call('HGET', KEYS[1], record)
if held and held ~= ARGV[3] and ARGV[3] ~= '*' then
  return 'conflict'
elseif ARGV[5] ~= '' then
  redis.call('HSET', KEYS[1], 'format', ARGV[1], record, ARGV[4], rules, ARGV[5], ARGV[2] .. ':tables', ARGV[6])
elseif held then
  redis.call('HSET', KEYS[1], record, ARGV[4])
else
  return 'gone'
end
return 'written'
