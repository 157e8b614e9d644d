-- Takes or renews the lease. Returns whether we hold it and whether a standby has called since the last time; or else
-- the holder's MySQL server and when it last renewed.
-- KEYS: the lease, and its copy without a TTL, since a volatile-* policy evicts a short-lived key first.
-- ARGV: who we are, the lease's lifetime, our progress, our server, our time, a renewal that has stood too long or ''.
local key, renewed = KEYS[1], redis.call('HGET', KEYS[2], 'renewed')
if renewed and renewed + ARGV[2] > tonumber(ARGV[5]) and not redis.call('HGET', key, 'holder') then
  key = KEYS[2]
end
local holder = redis.call('HGET', key, 'holder')
renewed = redis.call('HGET', key, 'renewed')
if holder and holder ~= ARGV[1] and renewed ~= ARGV[6] then
  redis.pcall('HSET', key, 'standby', 1)
  return {0, 0, redis.call('HGET', key, 'server') or '', renewed or ''}
end
-- A full Redis allows this write, and after one write lets a script finish.
local calls = redis.call('HDEL', KEYS[1], 'standby') + redis.call('HDEL', KEYS[2], 'standby')
for _, each in ipairs(KEYS) do
  redis.call('HSET', each, 'holder', ARGV[1], 'progress', ARGV[3], 'server', ARGV[4], 'renewed', ARGV[5])
end
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return {1, math.min(calls, 1), '', ''}
