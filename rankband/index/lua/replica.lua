#!lua flags=allow-oom
-- Takes a replica over to load, revise, retire or drop it. Gives the state and version that result.

local root, revision, previous_revision, state, action, argument = unpack(cmsgpack.unpack(ARGV[1]))
local call, meta = redis.call, root .. 'meta'
local found, found_revision, version = unpack(call('HMGET', meta, 'state', 'revision', 'version'))

if action == 'claim' then
  found, found_revision, version = state, revision, argument[1]
  call('HSET', meta, 'state', state, 'revision', revision, 'version', version, 'cells', argument[2])
elseif action == 'retire' then
  if found == 'ready' then
    found = state
    call('HSET', meta, 'state', state)
  end
  return cmsgpack.pack({found or 'missing', version or ''})
elseif action == 'convert' and not found_revision and version == argument[1] then
  found_revision = revision
  call('HSET', meta, 'revision', revision, 'cells', argument[2])
  call('HDEL', meta, 'counts')
elseif found_revision == previous_revision and found_revision ~= revision then
  found_revision = revision
  call('HSET', meta, 'revision', revision)
end

if found and found_revision ~= revision then
  return cmsgpack.pack({found_revision and 'retired' or 'outdated', ''})
end
if action == 'unlink' and found == state then
  for _, name in ipairs(argument) do call('UNLINK', root .. name) end
end
return cmsgpack.pack({found or 'missing', version or ''})
