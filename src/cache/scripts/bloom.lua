-- A Bloom filter is one string: a header of 48 bytes, then the bits. The header has the magic word, the rule's
-- fingerprint, a hash of the daemon's name, the number of bits and of hashes, the build's number, the state, and the
-- time until which it is trusted.
local bloom = {MAGIC = 'UBF1', LAYOUT = '>c4c16c8I4BI4Bdxx', HEADER = 48, BUILDING = 0, BUILT = 1, CONTESTED = 2}

-- Returns nil if the key holds no filter.
function bloom.read()
  local header, it = redis.pcall('GETRANGE', KEYS[1], 0, bloom.HEADER - 1), {}
  if type(header) == 'string' and #header == bloom.HEADER and header:sub(1, 4) == bloom.MAGIC then
    it.magic, it.rule, it.owner, it.bits, it.hashes, it.build, it.state, it.trusted =
      struct.unpack(bloom.LAYOUT, header)
    return it
  end
end

function bloom.header(it)
  return struct.pack(bloom.LAYOUT, bloom.MAGIC, it.rule, it.owner, it.bits, it.hashes, it.build, it.state, it.trusted)
end

function bloom.owner(name)
  return redis.sha1hex(name):sub(1, 8)
end

-- Appends to `words` a BITFIELD operation on each of the item's bits.
function bloom.operate(filter, item, words, operation, value)
  local digest = redis.sha1hex(item)
  local start, step = tonumber(digest:sub(1, 12), 16), tonumber(digest:sub(13, 24), 16)
  for nth = 0, filter.hashes - 1 do
    words[#words + 1] = operation
    words[#words + 1] = 'u1'
    words[#words + 1] = string.format('%d', 8 * bloom.HEADER + math.fmod(start + nth * step, filter.bits))
    words[#words + 1] = value
  end
  return words
end

