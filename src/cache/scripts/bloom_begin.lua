-- Puts an empty filter in place, so that it gets the rows that a build's scan will miss. Returns the build's number.
-- Two daemons that build the same filter share one. ARGV: rule, the daemon's name, bits, hashes, a new build number.
local held = bloom.read()
local new = {rule = ARGV[1], owner = bloom.owner(ARGV[2]), state = bloom.BUILDING, trusted = 0}
new.bits, new.hashes, new.build = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
if held and held.state == new.state and held.rule == new.rule and held.owner == new.owner and held.bits == new.bits then
  return held.build
end
redis.call('SET', KEYS[1], bloom.header(new))
return new.build
