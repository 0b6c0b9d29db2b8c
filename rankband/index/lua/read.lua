#!lua flags=no-writes
-- Answers one question about a replica, along with the version and total that the answer is of.
-- An *address* is a band's number and its marks, and with groups two tags; see counts.py.

local root, revision, previous_revision, question, tie_bytes, tag_bytes, given =
  unpack(cmsgpack.unpack(ARGV[1]))
local call, sub = redis.call, string.sub
local bands, directory = root .. 'b', root .. 'd'
local CELL, CELL_BYTES = '<i5', 5

local state, found_revision, version, cells =
  unpack(call('HMGET', root .. 'meta', 'state', 'revision', 'version', 'cells'))
if state ~= 'ready' then
  return cmsgpack.pack({state or 'missing', ''})
elseif found_revision ~= revision and found_revision ~= previous_revision then
  return cmsgpack.pack({found_revision and 'retired' or 'outdated', ''})
end

local function before_mark(mark)
  local players, cell_at, both = 0, struct.unpack, bit.band
  while mark > 0 do
    players = players + cell_at(CELL, cells, mark * CELL_BYTES + 1)
    mark = both(mark, mark - 1)
  end
  return players
end

local function count_before(band, bound)
  return call('ZLEXCOUNT', band, '-', '(' .. bound)
end

-- The members of a band that beat `key` outright. tie_bytes is 0 where ties are not shared.
-- Keys come in order, so the last count is the only one worth keeping.
local last_band, last_tie, last_count
local function count_better(band, key)
  if tie_bytes == 0 then return 0 end
  local tie = sub(key, 1, tie_bytes)
  if tie ~= last_tie or band ~= last_band then
    last_band, last_tie, last_count = band, tie, count_before(band, tie)
  end
  return last_count
end

-- The players on the board before a group, and before its end, given those before one of its bands.
local function group_span(address, band, before, tag)
  return tag == address[6] and before_mark(address[4]) or before + count_before(band, tag),
    tag == address[7] and before_mark(address[5]) or before + count_before(band, tag .. '\2')
end

local total = struct.unpack(CELL, cells)
local answers, n = {}, 0

-- Given bucket, player, ...: each player's key prefix, or false.
if question == 'prefixes' then
  for i = 1, #given, 2 do
    n = n + 1
    answers[n] = call('HGET', directory .. given[i], given[i + 1])
  end

-- Given address, keys, ...: the band's start; then each key's index in it, and count_better.
-- A key that is not there gives -1 minus the index that it would have.
-- With tag_bytes, each key's group_span comes after those.
elseif question == 'ranks' then
  for i = 1, #given, 2 do
    local address, start = given[i], n + 1
    local band, needs_tie = bands .. address[1], false
    answers[start], answers[start + 1], n = before_mark(address[2]), 0, n + 2
    local last_tag, low, high
    for _, key in ipairs(given[i + 1]) do
      local better = count_better(band, key)
      answers[n + 1] = call('ZRANK', band, key) or -1 - count_before(band, key)
      answers[n + 2], n, needs_tie = better, n + 2, needs_tie or better == 0
      if tag_bytes > 0 then
        local tag = sub(key, 1, tag_bytes)
        if tag ~= last_tag then
          last_tag, low, high = tag, group_span(address, band, answers[start], tag)
        end
        answers[n + 1], answers[n + 2], n = low, high, n + 2
      end
    end
    if needs_tie then answers[start + 1] = before_mark(address[3]) end
  end

-- Given {address, anchor, before, after, tag}, ...: the band's start and size, and its part of the
-- keys around an anchor, which is a key or an index. With a tag, only of that group.
elseif question == 'pieces' then
  local known = {}
  for i, wanted in ipairs(given) do
    local address, anchor = wanted[1], wanted[2]
    local band = bands .. address[1]
    local facts = known[band]
      or {before_mark(address[2]), before_mark(address[3]), call('ZCARD', band)}
    known[band] = facts
    local low, high, at = 0, total
    if wanted[5] ~= '' then low, high = group_span(address, band, facts[1], wanted[5]) end
    if type(anchor) == 'number' then
      at = low + anchor - facts[1]
    else
      at = call('ZRANK', band, anchor) or count_before(band, anchor)
    end
    local first = math.max(at - wanted[3], low - facts[1], 0)
    local last = math.min(at + wanted[4], high - facts[1]) - 1
    local keys = last >= first and call('ZRANGE', band, first, last) or {}
    local better = keys[1] and count_better(band, keys[1]) or 0
    answers[i] = {facts[1], facts[2], facts[3], low, high, at, first, better, keys}
  end

-- Given address, ...: the players before each of the band's marks.
elseif question == 'starts' then
  for i, address in ipairs(given) do
    answers[i] = {}
    for mark = 1, address[4] and 4 or 2 do answers[i][mark] = before_mark(address[mark + 1]) end
  end

-- Given {band, a key, a limit}, ...: from that key on, the band's first key of each group.
elseif question == 'groups' then
  for i, wanted in ipairs(given) do
    local found, from = {}, wanted[2]
    while #found < wanted[3] do
      local key = call('ZRANGE', bands .. wanted[1], '[' .. from, '+', 'BYLEX', 'LIMIT', 0, 1)[1]
      if not key then break end
      found[#found + 1], from = key, sub(key, 1, tag_bytes) .. '\2'
    end
    answers[i] = found
  end

-- Given band, ...: its size, best key and worst key.
elseif question == 'extents' then
  for i, number in ipairs(given) do
    local band = bands .. number
    local best, worst = call('ZRANGE', band, 0, 0), call('ZRANGE', band, -1, -1)
    answers[i] = {call('ZCARD', band), best[1] or '', worst[1] or ''}
  end

-- Given a band, a length and indexes: that many bytes of the key at each, joined.
elseif question == 'sample' then
  local band, found = bands .. given[1], {}
  for _, index in ipairs(given[3]) do
    found[#found + 1] = sub(call('ZRANGE', band, index, index)[1] or '', 1, given[2])
  end
  answers[1] = table.concat(found)

-- Given a band, two bounds as ZRANGE takes them, and a limit: the keys between them.
elseif question == 'range' then
  answers = call('ZRANGE', bands .. given[1], given[2], given[3], 'BYLEX', 'LIMIT', 0, given[4])

-- Given {command, name, cursor}, ...: a step of each ZSCAN or HSCAN.
elseif question == 'scan' then
  for i, step in ipairs(given) do
    answers[i] = call(step[1], root .. step[2], step[3], 'COUNT', '1000')
  end
end

return cmsgpack.pack({state, version, total, answers})
