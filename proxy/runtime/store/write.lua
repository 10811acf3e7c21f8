-- One write to the store, in one step. It returns 0, and changes nothing, if a value is not the expected one.
--
-- ARGV has the owner, an entry's life in milliseconds, and the bytes that an entry costs beyond its value. Then, for
-- each of KEYS, it has an action (set, delete, renew or check), the value to set, and the SHA-1 of the expected value.
-- In place of that, "none" expects no value, and "any" takes whatever is there.
local owner, life, overhead = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])

local function step(index)
  return KEYS[index], ARGV[3 * index + 1], ARGV[3 * index + 2], ARGV[3 * index + 3]
end

for index = 1, #KEYS do
  local key, action, value, expected = step(index)
  if expected ~= 'any' then
    local found = redis.call('GET', key)
    local is_done = action == 'set' and found == value -- by a first try, whose connection broke
    if not is_done and expected ~= (found and redis.sha1hex(found) or 'none') then return 0 end
  end
end

local adds = false
for index = 1, #KEYS do
  local key, action, value = step(index)
  if action == 'set' then redis.call('SET', key, value, 'PX', life) end
  if action == 'delete' then redis.call('DEL', key) end
  if action == 'renew' then redis.call('PEXPIRE', key, life) end
  adds = adds or action == 'set'
end

-- A server with a `maxmemory` would evict without regard to owners. So the entries stay within half of it, which leaves
-- room for the server's own buffers, and this index tells whose entry must go.
local info = redis.pcall('INFO', 'memory')
local room = type(info) == 'string' and tonumber(info:match('\nmaxmemory:(%d+)') or 0) / 2 or 0
if room == 0 then return 1 end

local RECORDS = 'truestream:index:records' -- each entry's owner and size
local EXPIRIES = 'truestream:index:expiries' -- all entries by their expiry; with ":OWNER", those of one owner
local SHARES = 'truestream:index:shares' -- the owners by their bytes
local TOTAL = '~' -- the member of SHARES for all owners together, which sorts after any of them

local function charge(payer, size)
  for _, member in ipairs({ payer, TOTAL }) do
    if tonumber(redis.call('ZINCRBY', SHARES, size, member)) <= 0 then redis.call('ZREM', SHARES, member) end
  end
end

local function forget(key)
  local payer, size = (redis.call('HGET', RECORDS, key) or ''):match('(%S+) (%d+)')
  redis.call('ZREM', EXPIRIES, key)
  if not payer then return end
  redis.call('HDEL', RECORDS, key)
  redis.call('ZREM', EXPIRIES .. ':' .. payer, key)
  charge(payer, -size)
end

local function note(key, expiry)
  local size = redis.call('STRLEN', key) + overhead
  redis.call('HSET', RECORDS, key, owner .. ' ' .. size)
  redis.call('ZADD', EXPIRIES, expiry, key)
  redis.call('ZADD', EXPIRIES .. ':' .. owner, expiry, key)
  charge(owner, size)
end

local function evict_from(payer)
  local oldest = redis.call('ZRANGE', EXPIRIES .. ':' .. payer, 0, 0)[1]
  if not oldest then -- the server has evicted a part of the index
    return charge(payer, -redis.call('ZSCORE', SHARES, payer))
  end
  redis.call('DEL', oldest)
  forget(oldest)
  redis.call('ZREM', EXPIRIES .. ':' .. payer, oldest)
end

local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
for index = 1, #KEYS do
  local key, action = step(index)
  if action ~= 'check' then
    forget(key)
    if redis.call('EXISTS', key) == 1 then note(key, string.format('%.0f', now + life * 1e3 + index)) end
  end
end
for _, key in ipairs(redis.call('ZRANGEBYSCORE', EXPIRIES, 0, string.format('%.0f', now), 'LIMIT', 0, 1024)) do
  forget(key)
end
while adds and tonumber(redis.call('ZSCORE', SHARES, TOTAL) or 0) > room do
  local largest = redis.call('ZREVRANGE', SHARES, 1, 1)[1]
  if not largest then break end
  evict_from(largest)
end
for _, key in ipairs({ RECORDS, EXPIRIES, EXPIRIES .. ':' .. owner, SHARES }) do
  redis.call('PEXPIRE', key, life)
end
return 1
