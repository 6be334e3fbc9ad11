-- The content of all runs' files, each once. A run holds bundles, and a bundle holds blobs, so that
-- one more run on 5,000 files costs eight counts. A letter starts each field of the one hash:
--   o<run> its bundles    b<bundle> its digests    h<bundle> its runs    w<bundle> it is whole
--   r<digest> its bundles    c<digest>:<number> a chunk    n<digest> its chunks, once it has all
local FILES = P .. ':files'
local HOLDERS = P .. ':files:runs' -- by when each will have expired
local GRACE = 2000 -- ms, in which the next sample of an evaluation takes the same files over

-- Both keys outlast the last run, so they go even if no process is left to sweep.
local function hold_files_for(run, ms)
  call('ZADD', HOLDERS, int(now() + ms + GRACE), run)
  local last = int(tonumber(call('ZREVRANGE', HOLDERS, 0, 0, 'WITHSCORES')[2]))
  call('PEXPIREAT', FILES, last)
  call('PEXPIREAT', HOLDERS, last)
end

local function bundles_of(run) return call('HGET', FILES, 'o' .. run) or '' end

-- Answers 0 if there is no such run, 1 if the bundle is whole, 2 to ask for its `digests`, and else
-- those that it lacks.
function ops.hold_bundle(run, bundle, digests)
  local ttl = call('PTTL', run_key(run))
  if ttl < 0 then return 0 end
  local known = call('HEXISTS', FILES, 'b' .. bundle) == 1
  if not known then
    if digests == '' then return 2 end
    call('HSET', FILES, 'b' .. bundle, digests)
    for digest in string.gmatch(digests, '%S+') do call('HINCRBY', FILES, 'r' .. digest, 1) end
  end
  local held = bundles_of(run)
  if not string.find(held, bundle, 1, true) then
    call('HSET', FILES, 'o' .. run, held .. bundle .. ' ')
    call('HINCRBY', FILES, 'h' .. bundle, 1)
  end
  hold_files_for(run, ttl) -- Also if it held the bundle: that may be from before it was let go.
  if call('HEXISTS', FILES, 'w' .. bundle) == 1 then return 1 end
  local lacking = {}
  for digest in string.gmatch(call('HGET', FILES, 'b' .. bundle), '%S+') do
    if call('HEXISTS', FILES, 'n' .. digest) == 0 then lacking[#lacking + 1] = digest end
  end
  if #lacking > 0 then return lacking end
  call('HSET', FILES, 'w' .. bundle, 1)
  return 1
end

-- Answers 0 if the blob was let go since its upload began.
function ops.put_chunk(digest, number, last, frame)
  local before = number == '0' and 'r' .. digest or 'c' .. digest .. ':' .. int(number - 1)
  if call('HEXISTS', FILES, before) == 0 then return 0 end
  call('HSETNX', FILES, 'c' .. digest .. ':' .. number, frame)
  if last == '1' then call('HSET', FILES, 'n' .. digest, int(number + 1)) end
  return 1
end

-- From chunk `first` of the first blob, until there are `room` bytes: for each chunk, its blob's
-- number of chunks and its frame. 0 comes with a whole blob that the run has from an older qitos,
-- and -1 says that a blob is missing.
function ops.get_chunks(run, room, first, ...)
  local found = {}
  room, first = tonumber(room), tonumber(first)
  for _, digest in ipairs({ ... }) do
    local count = tonumber(call('HGET', FILES, 'n' .. digest) or 0)
    for number = first, math.max(count - 1, first) do
      local frame = count > 0 and call('HGET', FILES, 'c' .. digest .. ':' .. int(number))
        or count == 0 and first == 0 and call('HGET', run_key(run) .. ':blobs', digest)
      found[#found + 1] = { frame and count or -1, frame or '' }
      if not frame or #frame >= room then return found end
      room = room - #frame
    end
    first = 0
  end
  return found
end

-- Answers about how many blobs it looked at.
function ops.drop_bundle(run, bundle)
  local held = bundles_of(run)
  local from, to = string.find(held, bundle .. ' ', 1, true)
  if not from then return 1 end
  call('HDEL', FILES, 'o' .. run)
  held = string.sub(held, 1, from - 1) .. string.sub(held, to + 1)
  if held ~= '' then call('HSET', FILES, 'o' .. run, held) end
  if call('HINCRBY', FILES, 'h' .. bundle, -1) > 0 then return 1 end
  local seen = 0
  for digest in string.gmatch(call('HGET', FILES, 'b' .. bundle), '%S+') do
    seen = seen + 1
    if call('HINCRBY', FILES, 'r' .. digest, -1) == 0 then
      call('HDEL', FILES, 'r' .. digest, 'n' .. digest)
      local number = 0
      while call('HDEL', FILES, 'c' .. digest .. ':' .. int(number)) == 1 do number = number + 1 end
    end
  end
  call('HDEL', FILES, 'b' .. bundle, 'h' .. bundle, 'w' .. bundle)
  return seen
end

-- Lets go of what the runs that are gone held, a little at a time, since Redis waits meanwhile.
local function sweep_files()
  local budget = 5000
  for _, run in ipairs(call('ZRANGEBYSCORE', HOLDERS, 0, int(now()), 'LIMIT', 0, 1000)) do
    local ttl = call('PTTL', run_key(run))
    if ttl >= 0 then
      hold_files_for(run, ttl)
    else
      for bundle in string.gmatch(bundles_of(run), '%S+') do
        if budget <= 0 then return end
        budget = budget - ops.drop_bundle(run, bundle)
      end
      call('ZREM', HOLDERS, run)
    end
  end
end
