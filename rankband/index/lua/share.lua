#!lua flags=allow-oom
-- Takes a share over for a load or a drop, and empties it. Gives the state that results.

local root, state, action, argument = unpack(cmsgpack.unpack(ARGV[1]))
local meta = root .. 'meta'

if action == 'claim' then
  redis.call('HSET', meta, 'state', state, 'version', argument[1], 'counts', argument[2])
end
local found = redis.call('HGET', meta, 'state')
if found == state and action == 'unlink' then
  for _, name in ipairs(argument) do redis.call('UNLINK', root .. name) end
end
return cmsgpack.pack({found or 'missing', ''})
