#!lua
-- Applies steps to a replica that is in `state`, each only at the cursor that it follows.
-- Gives the state and version that result; the caller tells a repeat from a gap by the version.

local root, state, next_state, prefix_bytes, steps = unpack(cmsgpack.unpack(ARGV[1]))
local asked_for = next_state
local call, sub, min = redis.call, string.sub, math.min
local meta = root .. 'meta'
-- unpack() fails at about 8,000 values.
local KEYS_PER_COMMAND = 2000

local found, version, packed_counts = unpack(call('HMGET', meta, 'state', 'version', 'counts'))
-- A replica that is joining takes routers' batches too, and is not yet read.
if found == 'joining' and state == 'ready' and next_state == 'ready' then
  state, next_state = found, found
elseif found ~= state then
  return cmsgpack.pack({found or 'missing', ''})
end

local function remove(band, keys)
  for first = 1, #keys, KEYS_PER_COMMAND do
    call('ZREM', band, unpack(keys, first, min(first + KEYS_PER_COMMAND - 1, #keys)))
  end
end

local function add(band, keys)
  for first = 1, #keys, KEYS_PER_COMMAND do
    local members, n = {}, 0
    for i = first, min(first + KEYS_PER_COMMAND - 1, #keys) do
      members[n + 1], members[n + 2], n = '0', keys[i], n + 2
    end
    call('ZADD', band, unpack(members))
  end
end

-- Redis does not roll back, so a script that fails halfway must leave this behind.
call('HSET', meta, 'state', 'dirty')
local counts = cmsgpack.unpack(packed_counts)
local bands, directory = root .. 'b', root .. 'd'
local written = 0

for _, step in ipairs(steps) do
  local offset, previous, cursor, removed, added, entries, deltas, leaving = unpack(step)
  if sub(version, offset + 1, offset + #previous) == previous then
    for i = 1, #removed, 2 do remove(bands .. removed[i], removed[i + 1]) end
    for i = 1, #added, 2 do
      add(bands .. added[i], added[i + 1])
      written = written + #added[i + 1]
    end
    for i = 1, #entries, 2 do
      local bucket, key = directory .. entries[i], entries[i + 1]
      if leaving then
        call('HDEL', bucket, sub(key, prefix_bytes + 1))
      else
        call('HSET', bucket, sub(key, prefix_bytes + 1), sub(key, 1, prefix_bytes))
      end
    end
    for segment, delta in pairs(deltas) do counts[segment + 1] = counts[segment + 1] + delta end
    version = sub(version, 1, offset) .. cursor .. sub(version, offset + #previous + 1)
  end
end

if state == 'ready' and written > 0 then call('HINCRBY', meta, 'written', written) end
call('HSET', meta, 'state', next_state, 'version', version, 'counts', cmsgpack.pack(counts))
return cmsgpack.pack({asked_for, version})
