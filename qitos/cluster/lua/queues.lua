-- Real RQ jobs, in RQ's own keys, claimed and settled atomically under short leases.
local LEASES = P .. ':leases'
local FINISHED_TTL = 500 -- seconds
local FAILED_TTL = 86400

local function job_key(id) return RQ .. ':job:' .. id end
local function registry(kind, queue) return RQ .. ':' .. kind .. ':' .. base_of(queue) end
local function bell(queue) return P .. ':bell:' .. base_of(queue) end

-- Idle workers block on the bell, since a blocking pop of the queue itself could lose a job.
local function push(command, queue, id, party)
  line_up(command, queue, id, party)
  note_use(queue)
  if call('RPUSH', bell(queue), 1) > 64 then call('LPOP', bell(queue)) end
  call('EXPIRE', bell(queue), 60)
end

local function hold(id, queue, owner, lease)
  note_use(queue)
  call('ZADD', LEASES, int(now() + lease), id)
  -- RQ's own sweep, which `rq info` triggers, would fail the job. A later expiry lets ours go first.
  call('ZADD', registry('wip', queue), int(now() / 1000 + 120), id .. ':' .. owner)
end

local function let_go(id, queue, owner)
  call('ZREM', LEASES, id)
  call('ZREM', registry('wip', queue), id .. ':' .. owner)
  call('HDEL', job_key(id), 'qitos_owner')
end

local function requeue(id, queue)
  local run, key = unpack(call('HMGET', job_key(id), 'qitos_run', 'qitos_key'))
  -- Its run's end dropped only what was queued, and after a deploy no worker might ever take it.
  if run and key ~= '' and not is_live(call('HGET', run_key(run), 'status')) then
    return call('DEL', job_key(id))
  end
  call('HSET', job_key(id), 'status', 'queued', 'qitos_came_back', 1)
  push('LPUSH', queue, id, id) -- As a party of its own, so that it costs its run no turn.
end

local function drop_queued_jobs(run)
  local jobs = run_key(run) .. ':jobs'
  for _, id in ipairs(call('SMEMBERS', jobs)) do
    local job = call('HMGET', job_key(id), 'status', 'origin')
    if job[1] == 'queued' then
      extract(job[2], id)
      call('DEL', job_key(id))
    end
  end
  call('DEL', jobs)
end

-- Answers 1, and does nothing, if the journal has the job's result by now.
function ops.enqueue(run, id, key, queue, data, description, stamp, force, blank, party, code)
  local meta = run_key(run)
  if not is_live(call('HGET', meta, 'status')) then return 0 end
  if call('HEXISTS', meta .. ':entries', key) == 1 then return 1 end
  local status, origin, old_code = unpack(call('HMGET', job_key(id), 'status', 'origin', 'qitos_code'))
  if status == 'started' or (status == 'queued' and force == '0' and old_code == code) then return 0 end
  if status == 'queued' then extract(origin, id) end
  call('HSET', job_key(id), 'data', data, 'status', 'queued', 'origin', queue, 'timeout', -1,
    'description', description, 'created_at', stamp, 'enqueued_at', stamp,
    'result_ttl', FINISHED_TTL, 'failure_ttl', FAILED_TTL, 'qitos_run', run, 'qitos_key', key,
    'qitos_blank', blank, 'qitos_code', code)
  if status and force == '0' then call('HDEL', job_key(id), 'qitos_came_back') end
  call('PEXPIRE', job_key(id), KEEP)
  -- No driver watches the job of a detached run, so RQ's sweep too must put it back.
  if key == '' then call('HSET', job_key(id), 'retries_left', 1000) end
  if status then
    call('ZREM', registry('failed', queue), id)
    call('ZREM', registry('finished', queue), id)
  end
  call('SADD', meta .. ':jobs', id)
  call('PEXPIRE', meta .. ':jobs', KEEP)
  call('SADD', RQ .. ':queues', queue_key(queue))
  push('RPUSH', queue, id, party)
  return 0
end

local function start(id, queue, worker, owner, stamp, lease, code)
  local key = job_key(id)
  local job = call('HMGET', key, 'status', 'data', 'qitos_run', 'qitos_key', 'qitos_orphaned',
    'started_at', 'qitos_blank', 'qitos_code', 'qitos_came_back')
  if job[1] ~= 'queued' then return nil end
  if job[8] and not fits(job[8], code) then
    call('HSET', key, 'origin', base_of(queue) .. '@' .. job[8])
    push('RPUSH', base_of(queue) .. '@' .. job[8], id, job[3])
    return nil
  end
  if job[4] == '' then -- Once we have driven a run, an older qitos could not take it over.
    local format = string.match(code, '^%d+')
    queue = base_of(queue) .. '@' .. format
    call('HSET', key, 'origin', queue, 'qitos_code', format)
  end
  call('HSET', key, 'status', 'started', 'worker_name', worker, 'started_at', stamp, 'qitos_owner', owner)
  hold(id, queue, owner, lease)
  -- If it was started before, that worker may still be writing.
  local blank = not job[6] and job[7] == '1'
  return { id, job[2] or '', job[3] or '', job[4] or '', job[5] or '0', blank and 1 or 0, job[9] or '0' }
end

function ops.claim(worker, owner, wanted, stamp, queue, lease, code)
  local claimed = {}
  if call('EXISTS', RQ .. ':suspended') == 1 then return claimed end
  for _, from in ipairs(with_those_aside(queue)) do
    local open = from == queue or fits(string.sub(from, #queue + 2), code)
    while open and #claimed < tonumber(wanted) do
      local id = next_job(from)
      if not id then
        if from == queue then call('DEL', bell(queue)) end -- Others find what is aside within a second.
        break
      end
      claimed[#claimed + 1] = start(id, from, worker, owner, stamp, lease, code)
    end
  end
  return claimed
end

-- Answers 'held', 'lost' (another worker has it) or 'unwanted' (its run has ended).
function ops.renew_job(id, owner, lease)
  local job = call('HMGET', job_key(id), 'qitos_owner', 'status', 'origin', 'qitos_run', 'qitos_key')
  if job[1] ~= owner or job[2] ~= 'started' then return 'lost' end
  hold(id, job[3], owner, lease)
  local part_of_run = job[4] and job[5] ~= ''
  if part_of_run and not is_live(call('HGET', run_key(job[4]), 'status')) then return 'unwanted' end
  return 'held'
end

-- Only the owner may settle, so a worker that wakes from a pause changes nothing.
function ops.settle(id, owner, outcome, keep, worker, stamp, reason, notice_key, notice)
  local key = job_key(id)
  local job = call('HMGET', key, 'qitos_owner', 'origin', 'qitos_run', 'status', 'qitos_key')
  if job[1] ~= owner or job[4] ~= 'started' then return 0 end
  local queue, run = job[2], job[3]
  let_go(id, queue, owner)
  -- Between a run's end and the settling of its driver's job, a resume or a failover may undo that end.
  local reopened = outcome == 'finished' and job[5] == '' and is_live(call('HGET', run_key(run), 'status'))
  if outcome == 'returned' or reopened then
    requeue(id, queue)
    return 1
  end
  if run then call('SREM', run_key(run) .. ':jobs', id) end
  if outcome ~= 'dropped' and call('EXISTS', worker) == 1 then
    call('HINCRBY', worker, outcome == 'failed' and 'failed_job_count' or 'successful_job_count', 1)
  end
  if outcome == 'dropped' or (outcome == 'finished' and keep == '0') then
    call('DEL', key)
    return 1
  end
  local ttl = outcome == 'failed' and FAILED_TTL or FINISHED_TTL
  call('HSET', key, 'status', outcome, 'ended_at', stamp)
  call('EXPIRE', key, ttl)
  call('ZREMRANGEBYSCORE', registry(outcome, queue), 0, int(now() / 1000))
  call('ZADD', registry(outcome, queue), int(now() / 1000 + ttl), id)
  call('EXPIRE', registry(outcome, queue), ttl)
  if outcome == 'failed' then
    call('XADD', RQ .. ':results:' .. id, '*', 'type', 2, 'exc_string', reason)
    call('EXPIRE', RQ .. ':results:' .. id, ttl)
    if run and call('EXISTS', run_key(run)) == 1 then
      append(run, notice_key, notice, call('HGET', run_key(run), 'driver'))
    end
  end
  return 1
end

function ops.forget_job(id)
  local job = call('HMGET', job_key(id), 'status', 'origin')
  if job[1] ~= 'finished' and job[1] ~= 'failed' then return 0 end
  call('ZREM', registry(job[1], job[2]), id)
  return call('DEL', job_key(id), RQ .. ':results:' .. id)
end

local function orphan(id)
  local job = call('HMGET', job_key(id), 'status', 'origin', 'qitos_owner', 'qitos_key', 'qitos_run', 'qitos_calls')
  call('ZREM', LEASES, id)
  if job[1] ~= 'started' or not job[3] then return end
  let_go(id, job[2], job[3])
  if job[4] == '' then -- A long run outlives many drivers. Only deaths without progress count.
    local calls = call('HGET', run_key(job[5]), 'calls') or '0'
    if calls ~= job[6] then call('HSET', job_key(id), 'qitos_orphaned', 0, 'qitos_calls', calls) end
  end
  call('HINCRBY', job_key(id), 'qitos_orphaned', 1)
  requeue(id, job[2])
end

function ops.sweep()
  sweep_files()
  if not leases_count() then return end
  local expired = call('ZRANGEBYSCORE', LEASES, 0, int(now()), 'WITHSCORES')
  for at = 1, #expired, 2 do
    local id = expired[at]
    if has_lapsed(tonumber(expired[at + 1]), call('HGET', job_key(id), 'worker_name')) then orphan(id) end
  end
end

-- A supervisor saw this process die, so free its jobs and runs before their leases expire.
function ops.bury(worker)
  call('DEL', RQ .. ':worker:' .. worker)
  call('SET', P .. ':dead:' .. worker, 1, 'PX', 3 * LEASE)
  for _, id in ipairs(call('ZRANGE', LEASES, 0, -1)) do
    if call('HGET', job_key(id), 'worker_name') == worker then orphan(id) end
  end
end

-- One that waits for other code than its driver now wants is not.
function ops.is_under_way(id, code)
  local job = call('HMGET', job_key(id), 'status', 'origin', 'qitos_code')
  if job[1] ~= 'queued' then return job[1] == 'started' and 1 or 0 end
  note_use(job[2])
  return job[3] == code and locate(job[2], id) and 1 or 0
end

-- It writes nothing, so a user who may only read can ask.
function ops.job_status(id) return call('HGET', job_key(id), 'status') or '' end

function ops.beat(worker, count, ...)
  local rest = { ... }
  call('HSET', worker, unpack(rest, count + 1))
  call('PEXPIRE', worker, LEASE)
  call('SADD', RQ .. ':workers', worker)
  for at = 1, tonumber(count) do
    call('SADD', RQ .. ':workers:' .. rest[at], worker)
    call('SADD', RQ .. ':queues', queue_key(rest[at]))
  end
end

function ops.workers(queue)
  local found, set = {}, RQ .. ':workers:' .. queue
  for _, key in ipairs(call('SMEMBERS', set)) do
    if call('EXISTS', key) == 0 then
      call('SREM', set, key)
      call('SREM', RQ .. ':workers', key)
    elseif call('HEXISTS', key, 'death') == 0 then
      found[#found + 1] = { key, call('HGET', key, 'qitos') or '{}' }
    end
  end
  return found
end

-- When the oldest job was enqueued, of the head and of the next hundred parties' first jobs.
local function oldest_stamp(queue)
  local firsts, oldest = call('LRANGE', queue_key(queue), 0, 0), false
  for _, party in ipairs(call('LRANGE', ring_key(queue), 0, 99)) do
    firsts[#firsts + 1] = call('LINDEX', line_key(queue, party), 0) or nil
  end
  for _, id in ipairs(firsts) do
    local job = call('HMGET', job_key(id), 'status', 'enqueued_at')
    if job[1] == 'queued' and job[2] and (not oldest or job[2] < oldest) then oldest = job[2] end
  end
  return oldest
end

-- The time, the depth, since when jobs wait, how many run or have failed, and what is set aside.
function ops.describe_queue(queue)
  local second, oldest, aside = int(now() / 1000), false, {}
  for _, one in ipairs(with_those_aside(queue)) do
    local stamp = oldest_stamp(one)
    if stamp and (not oldest or stamp < oldest) then oldest = stamp end
    if one ~= queue then aside[#aside + 1] = { one, call('LLEN', queue_key(one)) } end
  end
  return { int(now()), ops.depth(queue), oldest,
    call('ZCARD', registry('wip', queue)), call('ZCOUNT', registry('failed', queue), second, '+inf'), aside }
end

function ops.latest_failures(queue, most)
  local found = {}
  for _, id in ipairs(call('ZREVRANGE', registry('failed', queue), 0, int(most - 1))) do
    local job = call('HMGET', job_key(id), 'description', 'ended_at')
    local result = call('XREVRANGE', RQ .. ':results:' .. id, '+', '-', 'COUNT', 1)[1]
    if job[2] and result then found[#found + 1] = { job[1] or id, job[2], result[2] } end
  end
  return found
end
