#!lua flags=no-writes
-- Answers one question about a replica, along with the version and counts that the answer is of.

local root, question, group_bytes, given = unpack(cmsgpack.unpack(ARGV[1]))
local call, sub = redis.call, string.sub
local bands, directory = root .. 'b', root .. 'd'

local state, version, packed_counts =
  unpack(call('HMGET', root .. 'meta', 'state', 'version', 'counts'))
if state ~= 'ready' then
  return cmsgpack.pack({state or 'missing', ''})
end

local function count_before(band, bound)
  return call('ZLEXCOUNT', band, '-', '(' .. bound)
end

-- The members of a band that beat `key` outright. group_bytes is 0 where ties are not shared.
-- Keys come in order, so the last count is the only one worth keeping.
local last_band, last_group, last_count
local function count_better(band, key)
  if group_bytes == 0 then return 0 end
  local group = sub(key, 1, group_bytes)
  if group ~= last_group or band ~= last_band then
    last_band, last_group, last_count = band, group, count_before(band, group)
  end
  return last_count
end

local answers, n = {}, 0
local questions = {}

function questions.state() end

-- Given bucket, player, ...: each player's key prefix, or false.
function questions.prefixes()
  -- They grow with the cluster, and the question that follows this one brings them.
  packed_counts = ''
  for i = 1, #given, 2 do
    n = n + 1
    answers[n] = call('HGET', directory .. given[i], given[i + 1])
  end
end

-- Given band, keys, ...: each key's index in its band, then count_better.
-- A key that is not there gives -1 minus the index that it would have.
function questions.ranks()
  for i = 1, #given, 2 do
    local band = bands .. given[i]
    for _, key in ipairs(given[i + 1]) do
      answers[n + 1] = call('ZRANK', band, key) or -1 - count_before(band, key)
      answers[n + 2] = count_better(band, key)
      n = n + 2
    end
  end
end

-- Given {band, its first segment, anchor, before, after}, ...: the band's part of the keys around
-- an anchor, which is a key or an index on the whole board.
function questions.pieces()
  local before_segment
  local function before_band(segment)
    if not before_segment then
      before_segment = {0}
      for i, count in ipairs(cmsgpack.unpack(packed_counts)) do
        before_segment[i + 1] = before_segment[i] + count
      end
    end
    return before_segment[segment + 1]
  end

  for i, wanted in ipairs(given) do
    local band, anchor = bands .. wanted[1], wanted[3]
    local at
    if type(anchor) == 'number' then
      at = anchor - before_band(wanted[2])
    else
      at = call('ZRANK', band, anchor) or count_before(band, anchor)
    end
    local first, last = math.max(at - wanted[4], 0), at + wanted[5] - 1
    local keys = last >= first and call('ZRANGE', band, first, last) or {}
    answers[i] = {at, first, keys[1] and count_better(band, keys[1]) or 0, keys}
  end
end

-- Given band, ...: its size, best key and worst key.
function questions.extents()
  for i, number in ipairs(given) do
    local band = bands .. number
    local best, worst = call('ZRANGE', band, 0, 0), call('ZRANGE', band, -1, -1)
    answers[i] = {call('ZCARD', band), best[1] or '', worst[1] or ''}
  end
end

-- Given {command, name, cursor}, ...: a step of each ZSCAN or HSCAN.
function questions.scan()
  for i, step in ipairs(given) do
    answers[i] = call(step[1], root .. step[2], step[3], 'COUNT', 2000)
  end
end

questions[question]()
return cmsgpack.pack({state, version, packed_counts, answers})
