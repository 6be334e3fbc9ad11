-- The state of Redis itself: whether it is the primary, whether it is the same one, and its room.
local NOTHING = P .. ':nothing' -- never exists, so a write to it only shows what Redis allows
local OVERSHOOT = 1.25 -- the share of maxmemory up to which runs that were let in go on
local RESTORING = P .. ':restoring' -- while it exists, drivers restore what a new primary lacks

local function refuses(code, ...)
  local reply = redis.pcall(...)
  return type(reply) == 'table' and string.find(reply.err or '', code, 1, true) ~= nil
end

-- A field of INFO, or nil on a server that does not allow it.
local function info(section, field)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and string.match(text, '\n' .. field .. ':(%w+)') or nil
end

-- 'free', 'full' (no new run is let in) or 'overfull' (no job starts either). It must come before
-- any write, since a full Redis refuses only the first write of a script.
local function room()
  if not refuses('OOM', 'SET', NOTHING, '', 'XX') then return 'free' end
  local used, most = tonumber(info('memory', 'used_memory')), tonumber(info('memory', 'maxmemory'))
  return used and most and used < most * OVERSHOOT and 'full' or 'overfull'
end

-- A full Redis allows a deletion, and then every later write of the same script.
local function write_even_if_full() redis.pcall('DEL', NOTHING) end

-- Whether this user's ACL forbids writing. Redis has had two wordings for that.
local function may_only_read()
  return refuses('no permissions', 'DEL', NOTHING) or refuses('The user executing', 'DEL', NOTHING)
end

-- An operation that reads also prunes what has expired, unless its user may not.
local function prune_only_if_allowed()
  if not may_only_read() then return end
  call = function(command, ...)
    if command ~= 'ZREM' and command ~= 'SREM' then return redis.call(command, ...) end
  end
end

-- Answers the room and the primary's id, which a failover or a restart changes. A replica refuses.
function ops.probe()
  local space, id = room(), info('replication', 'master_replid') or ''
  if refuses('READONLY', 'DEL', NOTHING) then call('DEL', NOTHING) end
  local pulse = P .. ':pulse'
  local before = call('HGET', pulse, 'primary')
  if id ~= '' and id ~= before and not may_only_read() then
    call('HSET', pulse, 'primary', id)
    call('PEXPIRE', pulse, KEEP)
    if before then
      -- Some processes still wait for the old primary, so `leases_count` must see an outage.
      call('HSET', pulse, 'last', 0)
      call('SET', RESTORING, 1, 'PX', 3000)
    end
  end
  return { space, id }
end

local function may_come_back(run)
  return call('EXISTS', run_key(run)) == 0 and call('EXISTS', RESTORING) == 1
end

-- Before a driver gives a new primary what it has heard. Answers the keys that the journal has,
-- or nothing if the run is not there.
function ops.begin_restoring(run, nonce)
  if call('HGET', run_key(run), 'nonce') ~= nonce then return false end
  for _, id in ipairs(call('SMEMBERS', run_key(run) .. ':jobs')) do
    -- The job may have run on the old primary, so its next worker must look in the journal.
    if call('HGET', job_key(id), 'qitos_blank') == '1' then call('HSET', job_key(id), 'qitos_blank', 0) end
  end
  return call('HKEYS', run_key(run) .. ':entries')
end
