-- Raises a generation counter. ARGV: the time in microseconds.
-- A full Redis allows an HDEL, and after one write lets a script finish. This one changes no counter.
redis.pcall('HDEL', KEYS[1], '')
-- A counter that was evicted or flushed must not count through its old generations again, whose keys may still be
-- cached. So a missing one starts from the time.
redis.call('SET', KEYS[1], ARGV[1], 'NX')
local raised = redis.pcall('INCR', KEYS[1])
local refusal = type(raised) == 'table' and raised.err or ''
if refusal:find('WRONGTYPE', 1, true) or refusal:find('not an integer', 1, true) then
  -- Only what is no counter is deleted: readers take a missing counter for an old generation.
  return redis.call('UNLINK', KEYS[1])
end
return raised
