#!lua
-- Applies steps to a replica that is in `state`, each only at the cursor that it follows.
-- Gives the state and version that result; the caller tells a repeat from a gap by the version.

local root, revision, previous_revision, state, next_state, prefix_bytes, steps =
  unpack(cmsgpack.unpack(ARGV[1]))
local asked_for = next_state
local call, sub, min = redis.call, string.sub, math.min
local meta = root .. 'meta'
-- unpack() fails at about 8,000 values.
local KEYS_PER_COMMAND = 2000
local CELL, CELL_BYTES = '<i5', 5

local found, found_revision, found_version, cells, written =
  unpack(call('HMGET', meta, 'state', 'revision', 'version', 'cells', 'written'))
-- A replica that is joining takes routers' batches too, and is not yet read.
if found == 'joining' and state == 'ready' and next_state == 'ready' then
  next_state = found
elseif found ~= state then
  return cmsgpack.pack({found or 'missing', ''})
end
if found_revision ~= revision and found_revision ~= previous_revision then
  return cmsgpack.pack({found_revision and 'retired' or 'outdated', ''})
end

local function call_on_all(command, key, values)
  for first = 1, #values, KEYS_PER_COMMAND do
    call(command, key, unpack(values, first, min(first + KEYS_PER_COMMAND - 1, #values)))
  end
end

local function add(band, keys)
  local members = {}
  for i = 1, #keys do members[2 * i - 1], members[2 * i] = '0', keys[i] end
  call_on_all('ZADD', band, members)
end

-- Given cell, change, ... in the order of the cells.
local function count(changes)
  local parts, from = {}, 1
  for i = 1, #changes, 2 do
    local at = changes[i] * CELL_BYTES + 1
    parts[i] = sub(cells, from, at - 1)
    parts[i + 1] = struct.pack(CELL, struct.unpack(CELL, cells, at) + changes[i + 1])
    from = at + CELL_BYTES
  end
  parts[#changes + 1] = sub(cells, from)
  cells = table.concat(parts)
end

local bands, directory = root .. 'b', root .. 'd'
local version, newly_written, is_dirty = found_version, 0, false

for _, step in ipairs(steps) do
  local offset, previous, cursor, changes, removed, added, entries, leaving = unpack(step)
  if sub(version, offset + 1, offset + #previous) == previous then
    if removed then
      if not is_dirty then
        -- Redis does not roll back, so a script that fails halfway must leave this behind.
        is_dirty = call('HSET', meta, 'state', 'dirty')
      end
      for i = 1, #removed, 2 do call_on_all('ZREM', bands .. removed[i], removed[i + 1]) end
      for i = 1, #added, 2 do
        add(bands .. added[i], added[i + 1])
        newly_written = newly_written + #added[i + 1]
      end
      -- An entry is one key, or from a copy, many players each followed by a prefix.
      for i = 1, #entries, 2 do
        local bucket, entry = directory .. entries[i], entries[i + 1]
        if type(entry) == 'table' then
          call_on_all('HSET', bucket, entry)
        else
          call('HSET', bucket, sub(entry, prefix_bytes + 1), sub(entry, 1, prefix_bytes))
        end
      end
      for i = 1, #leaving, 2 do
        call('HDEL', directory .. leaving[i], sub(leaving[i + 1], prefix_bytes + 1))
      end
    end
    if changes[1] then count(changes) end
    version = sub(version, 1, offset) .. cursor .. sub(version, offset + #previous + 1)
  end
end

if is_dirty or version ~= found_version or next_state ~= found or revision ~= found_revision then
  written = found == 'ready' and newly_written > 0 and (written or 0) + newly_written or written
  call('HSET', meta, 'state', next_state, 'revision', revision, 'version', version,
    'cells', cells, 'written', written or '0')
end
return cmsgpack.pack({asked_for, version})
