-- Returns how many of a sample of the filter's bits are set and the sample's size; nothing if it must be built; or an
-- empty sample if daemons of two primaries keep it, each of which knows only its own rows.
-- ARGV: the rule, the daemon's name, and for how many milliseconds readers may trust the filter.
local filter = bloom.read()
local is_ours = filter and filter.owner == bloom.owner(ARGV[2])
if filter and (filter.state == bloom.CONTESTED or not is_ours and filter.trusted > now()) then
  filter.state = bloom.CONTESTED
  redis.call('SETRANGE', KEYS[1], 0, bloom.header(filter))
  return {0, 0}
elseif not is_ours or filter.state ~= bloom.BUILT or filter.rule ~= ARGV[1] then
  return false
elseif ARGV[3] ~= '0' then
  filter.trusted = now() + ARGV[3]
  redis.call('SETRANGE', KEYS[1], 0, bloom.header(filter))
end
local bytes = math.min(math.floor(filter.bits / 8), 16384)
return {redis.call('BITCOUNT', KEYS[1], bloom.HEADER, bloom.HEADER + bytes - 1), 8 * bytes}
