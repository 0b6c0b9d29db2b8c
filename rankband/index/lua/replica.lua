#!lua flags=allow-oom
-- Takes a replica over to load, retire or drop it. Gives the state and version that result.

local root, state, action, argument = unpack(cmsgpack.unpack(ARGV[1]))
local meta = root .. 'meta'

if action == 'claim' then
  redis.call('HSET', meta, 'state', state, 'version', argument[1], 'counts', argument[2])
elseif action == 'retire' and redis.call('HGET', meta, 'state') == 'ready' then
  redis.call('HSET', meta, 'state', state)
end
local found, version = unpack(redis.call('HMGET', meta, 'state', 'version'))
if found == state and action == 'unlink' then
  for _, name in ipairs(argument) do redis.call('UNLINK', root .. name) end
end
return cmsgpack.pack({found or 'missing', version or ''})
