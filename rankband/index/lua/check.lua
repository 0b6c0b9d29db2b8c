#!lua
-- Fails unless the node would take a batch now. It writes nothing.
-- With no flags above, a node refuses to start it for whatever makes it refuse writes.

local needed = {
  {'HMGET', 'f'}, {'HGET', 'f'}, {'HSET', 'f', 'v'}, {'HDEL', 'f'}, {'HSCAN', '0'},
  {'ZADD', '0', 'm'}, {'ZREM', 'm'}, {'ZRANK', 'm'}, {'ZRANGE', '0', '0'}, {'ZLEXCOUNT', '-', '+'},
  {'ZCARD'}, {'UNLINK'},
}
for _, command in ipairs(needed) do
  if not redis.acl_check_cmd(command[1], 'rb:check', unpack(command, 2)) then
    return redis.error_reply('NOPERM index.user may not run ' .. command[1] .. ' on the keys rb:*')
  end
end
return 1
