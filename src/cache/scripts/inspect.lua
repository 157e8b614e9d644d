-- Reads the digest of each key's value, and deletes the value if its verdict says so.
-- ARGV: the size of the largest value to compare; whether to leave times out of digests; then for each key '' or '='
-- and a hash's field, and its verdict's letter and digests. One more of KEYS is the first key's guard.
-- Returns for each key a digest or a letter, with '-' in front if it was deleted.
local LARGEST, MASKS_TIMES, COUNT = tonumber(ARGV[1]), ARGV[2] == '1', #ARGV / 2 - 1
local MOST_FIELDS, NOTHING, INCOMPARABLE, LEASED = LARGEST / 512, 'N', 'I', 'L'
-- Patterns are much slower than hashing.
local LARGEST_MASKED = 16384

local function digest(value)
  if MASKS_TIMES and #value <= LARGEST_MASKED then
    -- Seconds since 1970 or finer, and times of day.
    value = value:gsub('1%d%d%d%d%d%d%d%d%d[%d.]*', ''):gsub('%d%d:%d%d:%d%d[%d.]*', '')
  end
  return redis.sha1hex(value):sub(1, 12)
end

local function read_field(key, field)
  local value = redis.call('HSTRLEN', key, field) > LARGEST or redis.call('HGET', key, field)
  return value == true and INCOMPARABLE or value and digest(value) or NOTHING
end

local function read_hash(key)
  if redis.call('HLEN', key) > MOST_FIELDS then
    return INCOMPARABLE
  end
  local fields, parts, size = redis.call('HKEYS', key), {}, 0
  -- Equal hashes need not list their fields in the same order.
  table.sort(fields)
  for index, field in ipairs(fields) do
    size = size + #field + redis.call('HSTRLEN', key, field)
    if field == 'unstale:token' or field == 'unstale:none' then
      return LEASED
    elseif size > LARGEST then
      return INCOMPARABLE
    end
    parts[index] = struct.pack('I4c0', #field, field) .. digest(redis.call('HGET', key, field))
  end
  return digest(table.concat(parts))
end

local function read(key, field)
  local kind = redis.call('TYPE', key).ok
  if field then
    return kind == 'hash' and read_field(key, field) or NOTHING
  elseif kind == 'string' then
    return redis.call('STRLEN', key) > LARGEST and INCOMPARABLE or digest(redis.call('GET', key))
  end
  return kind == 'hash' and read_hash(key) or kind == 'none' and NOTHING or INCOMPARABLE
end

local answers = {}
for index = 1, COUNT do
  local key, verdict = KEYS[index], ARGV[2 * index + 2]
  local field = ARGV[2 * index + 1] ~= '' and ARGV[2 * index + 1]:sub(2)
  local held, letter = read(key, field), verdict:sub(1, 1)
  local deletes = held == INCOMPARABLE and letter == 'K'
  if #held > 1 and #KEYS > COUNT and redis.call('GET', KEYS[2]) == 'stored ' .. held then
    held = 'W' .. held
  elseif #held > 1 then
    -- T deletes these digests; O and K delete the others.
    deletes = (verdict:find(held, 1, true) ~= nil) == (letter == 'T')
  end
  if deletes and field then
    redis.call('HDEL', key, field)
  elseif deletes then
    redis.call('UNLINK', key)
  end
  answers[index] = deletes and '-' .. held or held
end
return answers
