-- Labels, and what durable threads have left to do. Like the rest of a summary, these follow from the rollout.
alter table appserver.summaries
    add column labels bytea[] not null default '{}',  -- A digest of each name with its value.
    add column waiting boolean not null default false,  -- For an answer.
    add column runnable boolean not null default false,
    add column claimed_until timestamptz;  -- Until then, one server is on its way to take the thread.
create index on appserver.summaries using gin (labels) with (gin_pending_list_limit = 512) where labels != '{}';
create index on appserver.summaries (created_at, id) where waiting;
create index on appserver.summaries (updated_at) where runnable;

-- It follows `write` in the same statement, and does nothing if a later write has overtaken that one.
create function appserver.note_work(
    _id text, _serial bigint, _waiting boolean, _runnable boolean
) returns boolean language plpgsql as $$
begin
    update appserver.summaries set waiting = _waiting, runnable = _runnable, claimed_until = null
    where id = _id and (waiting, runnable) != (_waiting, _runnable)
        and exists (select from appserver.threads where id = _id and serial = _serial);
    return true;
end $$;

-- Requests on their way to a thread's writer, and its replies. None is kept for more than a few seconds.
create unlogged table appserver.letters (
    id text collate "C" primary key,
    thread_id text collate "C" not null,
    request bytea,  -- Null once the writer has taken it.
    reply bytea,
    posted timestamptz not null default clock_timestamp()
);
