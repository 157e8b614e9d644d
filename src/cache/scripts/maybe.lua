-- EVAL maybe 1 FILTER ITEM
-- Returns 0 only if no row has the item. A filter that is missing, half built or not kept up says 1.
local filter = bloom.read()
if not filter or filter.state ~= bloom.BUILT or filter.trusted < now() then
  return 1
end
for _, bit in ipairs(redis.call('BITFIELD_RO', KEYS[1], unpack(bloom.operate(filter, ARGV[1], {}, 'GET')))) do
  if bit == 0 then
    return 0
  end
end
return 1
