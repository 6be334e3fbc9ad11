-- A run is a hash, with its entries and their order in keys beside it, and its blobs too if an
-- older qitos began it.
local RUNS = P .. ':runs'
local PARTS = { '', ':entries', ':events', ':blobs' }

local function keep_for(run, ms)
  for _, part in ipairs(PARTS) do call('PEXPIRE', run_key(run) .. part, ms) end
  if call('ZSCORE', HOLDERS, run) then hold_files_for(run, ms) end
end

-- Exists if another driver has had the run since this one, whose copy of it is then out of date.
local function behind_key(driver, nonce) return P .. ':behind:' .. driver .. ':' .. nonce end

-- `driver` is one that would put a missing run back unasked. Answers -1 if it may not.
function ops.create(run, nonce, record, listed, driver)
  if call('EXISTS', run_key(run)) == 1 then return 0 end
  if driver and call('EXISTS', behind_key(driver, nonce)) == 1 then return -1 end
  call('HSET', run_key(run), 'nonce', nonce, 'record', record, 'status', 'queued')
  call('PEXPIRE', run_key(run), KEEP)
  if listed == '1' then
    call('ZADD', RUNS, int(now()), run)
    call('PEXPIRE', RUNS, 5 * KEEP)
  end
  return 1
end

-- `fence` is new for each hold on a run, and every write of a driver must show it.
function ops.acquire(run, nonce, record, listed, driver, fence, revive, lease)
  local meta = run_key(run)
  local made = ops.create(run, nonce, record, listed, revive == '0' and driver)
  if made == -1 then return { 'gone' } end
  local created = made == 1
  local held = call('HMGET', meta, 'nonce', 'status', 'driver', 'fence', 'lease')
  if held[1] ~= nonce then return { 'other' } end
  if not is_live(held[2]) and revive == '0' then return { 'ended' } end
  local holder = held[4] ~= fence and held[3]
  -- A driver named PARENT/N dies with its parent.
  if holder and call('EXISTS', P .. ':dead:' .. holder, P .. ':dead:' .. string.match(holder, '^[^/]*')) == 0 then
    local holds = not leases_count() or not has_lapsed(tonumber(held[5]), holder)
    if holder ~= driver then call('SET', behind_key(holds and driver or holder, nonce), 1, 'PX', KEEP) end
    if holds then return { 'held', holder } end
  end
  call('HSET', meta, 'record', record, 'status', 'running', 'driver', driver, 'fence', fence,
    'lease', int(now() + lease))
  if not created then
    call('HDEL', meta, 'error')
    call('DEL', behind_key(driver, nonce))
    keep_for(run, KEEP)
  end
  return { created and 'created' or 'acquired' }
end

function ops.renew_run(run, fence, lease)
  local meta = run_key(run)
  local held = call('HMGET', meta, 'fence', 'status')
  if held[1] ~= fence then return 'lost' end
  call('HSET', meta, 'lease', int(now() + lease))
  if call('PTTL', meta) < KEEP - 86400000 then keep_for(run, KEEP) end
  return held[2]
end

-- Answers 1, or the entry that was there first, or 0 if the writer has no right to the run.
-- `questions` is what the entry adds to the number of open questions: 1, 0 or -1.
-- The rest are the names of the run's totals, each with what the entry adds to it.
function ops.append(run, nonce, fence, key, entry, questions, ...)
  local meta = run_key(run)
  local held = call('HMGET', meta, 'nonce', 'fence', 'driver')
  if held[1] ~= nonce or (fence ~= '' and held[2] ~= fence) then return 0 end
  if not append(run, key, entry, fence == '' and held[3]) then return call('HGET', meta .. ':entries', key) end
  if questions ~= '0' then call('HINCRBY', meta, 'questions', questions) end
  local added = { ... }
  for at = 1, #added, 2 do
    call(added[at] == 'cost' and 'HINCRBYFLOAT' or 'HINCRBY', meta, added[at], added[at + 1])
  end
  return 1
end

-- What a job needs to know of earlier attempts: its own entries, and a person's resumes and changes.
function ops.past_of_job(run, path)
  local found = {}
  for _, event in ipairs(call('XRANGE', run_key(run) .. ':events', '-', '+')) do
    local key = event[2][2]
    local start = string.sub(key, 1, #path + 1)
    if start == path .. '.' or start == path .. '#' or string.find(key, '#changed-', 1, true)
      or string.find(key, '#resumed_by_person-', 1, true) then
      found[#found + 1] = call('HGET', run_key(run) .. ':entries', key) or nil
    end
  end
  return found
end

function ops.begin_call(open, about, seconds)
  call('SADD', open, about)
  call('EXPIRE', open, seconds)
end

function ops.publish(stream, piece, most, seconds)
  call('XADD', stream, 'MAXLEN', '~', most, '*', 'piece', piece)
  call('EXPIRE', stream, seconds)
end

-- Only for the job of an older driver. Each whole blob follows in a plain HSET.
function ops.open_blobs(run)
  local ttl = call('PTTL', run_key(run))
  call('HSET', run_key(run) .. ':blobs', '', '')
  call('PEXPIRE', run_key(run) .. ':blobs', ttl > 0 and ttl or 60000)
end

function ops.release(run, fence)
  local meta = run_key(run)
  if call('HGET', meta, 'fence') ~= fence then return 0 end
  call('HDEL', meta, 'driver', 'fence', 'lease') -- A full Redis allows writes only after a deletion.
  if call('HGET', meta, 'status') == 'running' then call('HSET', meta, 'status', 'queued') end
  return 1
end

function ops.finish(run, fence, status, record, retention)
  if ops.release(run, fence) == 0 then return 0 end
  call('HSET', run_key(run), 'status', status, 'record', record)
  drop_queued_jobs(run)
  keep_for(run, retention)
  return 1
end

-- For a run that has ended and been copied into history.
function ops.forget(run)
  if not is_live(call('HGET', run_key(run), 'status')) then keep_for(run, 0) end
end

function ops.cancel(run)
  local status = call('HGET', run_key(run), 'status')
  if is_live(status) then
    drop_queued_jobs(run)
    call('HSET', run_key(run), 'status', 'cancelled')
  end
  return status
end

-- True also for a cancelled run, until its driver has written its last entry.
function ops.is_driven(run)
  local held = call('HMGET', run_key(run), 'lease', 'driver')
  if not held[1] or call('EXISTS', P .. ':dead:' .. held[2]) == 1 then return 0 end
  return has_lapsed(tonumber(held[1]), held[2]) and 0 or 1
end

local DELETED = P .. ':deleted' -- nonces, for the orchestrators' histories

function ops.delete_run(run, nonce)
  local held = call('HMGET', run_key(run), 'nonce', 'status')
  if held[1] == nonce then
    if is_live(held[2]) or ops.is_driven(run) == 1 then return 0 end
    drop_queued_jobs(run)
    for _, part in ipairs(PARTS) do call('DEL', run_key(run) .. part) end
    local pieces = run_key(run) .. ':pieces:' .. nonce
    call('DEL', pieces, pieces .. ':open', pieces .. ':watched')
    call('ZREM', RUNS, run)
    if call('ZADD', HOLDERS, 'XX', 'CH', 0, run) == 1 then sweep_files() end
  end
  call('ZADD', DELETED, int(now()), nonce)
  call('ZREMRANGEBYSCORE', DELETED, 0, int(now() - KEEP))
  call('PEXPIRE', DELETED, KEEP)
  return 1
end

-- It leaves out the last two seconds, in which a run's driver may still be writing its end.
function ops.deleted_since(after)
  local upto = int(now() - 2000)
  return { upto, call('ZRANGEBYSCORE', DELETED, '(' .. after, upto) }
end

-- For a run whose driver's job has failed. Its record may be beyond the caller, so the error is apart.
function ops.fail(run, error)
  local meta = run_key(run)
  if not is_live(call('HGET', meta, 'status')) or ops.is_driven(run) == 1 then return 0 end
  call('HDEL', meta, 'driver', 'fence', 'lease')
  call('HSET', meta, 'status', 'failed', 'error', error)
  drop_queued_jobs(run)
  return 1
end

function ops.reopen(run, nonce, record)
  local meta = run_key(run)
  if call('HGET', meta, 'nonce') ~= nonce or ops.is_driven(run) == 1 then return 0 end
  call('HDEL', meta, 'driver', 'fence', 'lease', 'error')
  call('HSET', meta, 'record', record, 'status', 'queued')
  keep_for(run, KEEP)
  return 1
end

-- The rest are the names of the totals to read.
function ops.read_run(run, ...)
  local held = call('HMGET', run_key(run), 'record', 'status', 'error', ...)
  if held[2] == 'running' and ops.is_driven(run) == 0 then held[2] = 'queued' end
  if is_live(held[2]) and tonumber(call('HGET', run_key(run), 'questions') or 0) > 0 then
    held[2] = 'waiting'
  end
  return held
end

function ops.list_runs(most, ...)
  local found = {}
  for _, run in ipairs(call('ZRANGE', RUNS, 0, 99)) do
    if call('EXISTS', run_key(run)) == 0 then call('ZREM', RUNS, run) end
  end
  for _, run in ipairs(call('ZREVRANGE', RUNS, 0, int(most - 1))) do found[#found + 1] = ops.read_run(run, ...) end
  return found
end
