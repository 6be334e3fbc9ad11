-- A job goes only to a worker whose code fits. Both describe their code as `5,team=1a2b,tools=3c4d`:
-- the job format, then the version of each app. A job that a worker cannot take is set aside in the
-- RQ queue `QUEUE@CODE`, which only workers that fit look into.
local function base_of(queue) return string.match(queue, '^[^@]*') end
local function aside_key(queue) return P .. ':aside:' .. base_of(queue) end

local function fits(needed, own)
  if tonumber(string.match(needed, '^%d+')) > tonumber(string.match(own, '^%d+')) then return false end
  for app, version in string.gmatch(needed, '(,[^,=]+=)([^,]+)') do
    if string.find(own, app, 1, true) and not string.find(own .. ',', app .. version .. ',', 1, true) then
      return false
    end
  end
  return true
end

local function note_use(queue)
  if not string.find(queue, '@', 1, true) then return end
  call('ZADD', aside_key(queue), int(now()), queue)
  call('PEXPIRE', aside_key(queue), KEEP)
  call('SADD', RQ .. ':queues', queue_key(queue))
end

-- Those that are set aside from it, and then the queue itself.
local function with_those_aside(queue)
  local found, noted = {}, call('ZRANGE', aside_key(queue), 0, -1, 'WITHSCORES')
  for at = 1, #noted, 2 do
    if call('EXISTS', queue_key(noted[at])) == 1 then
      found[#found + 1] = noted[at]
    elseif now() - tonumber(noted[at + 1]) > 60000 then -- An older qitos refills one without a note.
      call('ZREM', aside_key(queue), noted[at])
      call('SREM', RQ .. ':queues', queue_key(noted[at]))
    end
  end
  found[#found + 1] = queue
  return found
end

function ops.depth(queue)
  local waiting = 0
  for _, one in ipairs(with_those_aside(queue)) do waiting = waiting + call('LLEN', queue_key(one)) end
  return waiting
end
