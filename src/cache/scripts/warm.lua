-- Stores a value that is not cached, unless a delete has taken its guard since the row was read.
-- KEYS: the key, its guard. ARGV: the guard's token, the value, its lifetime or 0.
if redis.call('GET', KEYS[2]) ~= ARGV[1] then
  return 0
end
-- The guard now tells the daemon's watch that this value is no late write.
redis.call('SET', KEYS[2], 'stored ' .. redis.sha1hex(ARGV[2]):sub(1, 12), 'PX', 1000)
if ARGV[3] == '0' then
  return redis.call('SET', KEYS[1], ARGV[2], 'NX') and 1 or 2
end
return redis.call('SET', KEYS[1], ARGV[2], 'NX', 'PX', ARGV[3]) and 1 or 2
