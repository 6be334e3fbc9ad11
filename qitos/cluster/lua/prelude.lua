-- `scripts.py` makes a script of each operation in this folder, with the definitions that it uses.
-- So a definition starts in the first column, has one name, and comes before those that use it.
-- A lost reply makes the client send an operation again, so each is safe to repeat.
local call = redis.call
local P = ARGV[1]
local ops = {}

local LEASE = 10000 -- ms that a silent process stays listed. Jobs and runs have their holder's own.
local KEEP = 7 * 86400000 -- ms that an unfinished run outlives its last driver

local clock
local function now() -- Redis's clock, so that hosts need not agree on the time.
  if not clock then
    local time = call('TIME')
    clock = time[1] * 1000 + math.floor(time[2] / 1000)
  end
  return clock
end

local function int(number) return string.format('%.0f', number) end

local function run_key(run) return P .. ':run:' .. run end

local function is_live(status) return status == 'queued' or status == 'running' end

-- Whether an expired lease can be believed. Live processes call this twice a second, so a longer
-- gap means that Redis was down. Nobody could renew then, so all get some time to.
local function leases_count()
  local key = P .. ':pulse'
  local pulse = call('HMGET', key, 'last', 'calm')
  local calm = tonumber(pulse[2]) or 0
  if pulse[1] and now() - tonumber(pulse[1]) > 3000 then calm = now() + LEASE end
  call('HSET', key, 'last', int(now()), 'calm', int(calm))
  call('PEXPIRE', key, KEEP)
  return now() >= calm
end

-- Whether a lease that ends at `expiry` is lost. A process may only be busy, so it has longer while
-- its supervisor vouches for it. One named PARENT/N goes by its parent.
local function has_lapsed(expiry, process)
  if expiry > now() then return false end
  local more = call('GET', P .. ':vouched:' .. string.match(process or '', '^[^/]*'))
  return expiry + (tonumber(more) or 0) <= now()
end

function ops.vouch(process, lease)
  call('SET', P .. ':vouched:' .. process, lease, 'PX', lease)
end

-- Stores an entry unless its key is taken, and sends it to `driver`, if given.
local function append(run, key, entry, driver)
  local meta = run_key(run)
  if call('HSETNX', meta .. ':entries', key, entry) == 0 then return false end
  local count = call('HLEN', meta .. ':entries')
  call('XADD', meta .. ':events', '0-' .. count, 'key', key)
  if count == 1 then
    local ttl = call('PTTL', meta)
    call('PEXPIRE', meta .. ':entries', ttl)
    call('PEXPIRE', meta .. ':events', ttl)
  end
  if driver then
    local inbox = P .. ':inbox:' .. driver
    call('XADD', inbox, '*', 'run', run, 'entry', entry)
    call('PEXPIRE', inbox, 3600000)
  end
  return true
end

-- After the prefix comes a width: 0 for one call, or else the number of arguments of each of many.
local function each(operation)
  local width = tonumber(ARGV[2])
  if width == 0 then return operation(unpack(ARGV, 3)) end
  local replies = {}
  for at = 3, #ARGV, width do replies[#replies + 1] = operation(unpack(ARGV, at, at + width - 1)) end
  return replies
end
