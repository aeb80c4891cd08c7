-- Whatever a user or a model wrote is `bytea`, as it may hold NUL and must not depend on the database's encoding.

-- Who may write a thread, and how far they have got. Only the key is indexed, so that an update stays on its page.
create table appserver.threads (
    id text collate "C" primary key,
    epoch bigint not null,  -- Raised by each server that takes the thread. A write must name it.
    serial bigint not null,  -- Of the last write in this epoch.
    size bigint not null,
    running bytea,  -- The id of the turn that the lease is held for.
    leased_until timestamptz
) with (fillfactor = 70);

-- A thread's rollout is its pieces, in order.
create table appserver.pieces (
    thread_id text collate "C" references appserver.threads on delete cascade,
    start bigint,
    epoch bigint not null,
    serial bigint not null,
    data bytea not null,
    primary key (thread_id, start)
);

-- What lists show, filter and sort by.
create table appserver.summaries (
    id text collate "C" primary key references appserver.threads on delete cascade,
    archived boolean not null default false,
    listed boolean not null,
    parent_id text collate "C",
    source_kind text collate "C" not null,
    cwd_digest bytea not null,  -- Digests, as an index takes no long value.
    provider_digest bytea not null,
    created_at bigint not null,
    updated_at bigint not null,
    recency_at bigint not null,
    summary bytea not null
);
create index on appserver.summaries (archived, created_at, id);
create index on appserver.summaries (archived, updated_at, id);
create index on appserver.summaries (archived, recency_at, id);
create index on appserver.summaries (parent_id) where parent_id is not null;
create index on appserver.summaries (source_kind);
create index on appserver.summaries (cwd_digest);
create index on appserver.summaries (provider_digest);

-- A thread's name and first prompt, which seldom change and may be long. grams.py says what `grams` are.
create table appserver.titles (
    thread_id text collate "C" references appserver.threads on delete cascade,
    kind text check (kind in ('name', 'preview')),
    text bytea not null,
    grams smallint[] not null,
    primary key (thread_id, kind)
);
create index on appserver.titles using gin (grams) with (gin_pending_list_limit = 512);

-- Each message, for searching.
create table appserver.said (
    thread_id text collate "C" references appserver.threads on delete cascade,
    start bigint,  -- Of the piece that it was written with.
    number integer,
    turn_id bytea not null,
    reverted_at bigint,  -- The start of the piece that reverted its turn, which may yet be taken back.
    text bytea not null,
    caseless bytea not null,
    grams smallint[] not null,
    primary key (thread_id, start, number)
);
create index on appserver.said using gin (grams) with (gin_pending_list_limit = 512);

-- Each change is one call, so that a server that freezes holds no lock.

-- A change that was held up on its way must not happen after its server has reported that it failed.
create function appserver.check_deadline(deadline float8) returns void language plpgsql as $$
begin
    if clock_timestamp() > to_timestamp(deadline) then
        raise query_canceled using message = 'the change came too late';
    end if;
end $$;

-- Shut out the thread's last writer, in order to 'write', 'import', 'archive', 'unarchive' or 'delete' it.
-- The outcome is 'taken', 'missing', 'archived' or 'busy'.
create function appserver.take(
    _id text, _purpose text, _deadline float8, out outcome text, out new_epoch bigint
) language plpgsql as $$
declare
    thread appserver.threads;
begin
    select * into thread from appserver.threads where id = _id for no key update;
    perform appserver.check_deadline(_deadline);
    if thread.id is null then
        outcome := 'missing';
    elsif thread.leased_until > clock_timestamp() then
        outcome := 'busy';
    elsif _purpose = 'write' and (select archived from appserver.summaries where id = _id) then
        outcome := 'archived';
    else
        outcome := 'taken';
        -- By the clock, so that no epoch is used again after a delete, or after a failover that lost commits.
        new_epoch := greatest(thread.epoch + 1, (extract(epoch from clock_timestamp()) * 1000000)::bigint);
        update appserver.threads set epoch = new_epoch, serial = 0, running = null, leased_until = null where id = _id;
        if _purpose = 'delete' then
            delete from appserver.threads where id = _id;
        elsif _purpose in ('archive', 'unarchive') then
            update appserver.summaries set archived = (_purpose = 'archive') where id = _id;
        end if;
    end if;
end $$;

-- Make `_data` all that the rollout holds from `_start` on. False if the thread is no longer this writer's.
create function appserver.write(
    _id text, _epoch bigint, _serial bigint, _start bigint, _data bytea,
    _running bytea, _lease_seconds float8, _deadline float8,
    _summary appserver.summaries, _preview bytea, _preview_grams smallint[],
    _reverted bytea[], _turn_ids bytea[], _texts bytea[], _caseless bytea[], _grams text[]
) returns boolean language plpgsql as $$
declare
    thread appserver.threads;
begin
    if _start = 0 then
        insert into appserver.threads values (_id, _epoch, 0, 0) on conflict do nothing;
    end if;
    select * into thread from appserver.threads where id = _id for no key update;
    if thread.epoch is distinct from _epoch or thread.size < _start then
        return false;
    end if;
    if _serial <= thread.serial then  -- A retry, or an attempt that its retry has overtaken.
        update appserver.threads set leased_until = clock_timestamp() + _lease_seconds * interval '1 second'
        where id = _id and running is not null;
        perform appserver.check_deadline(_deadline);
        return true;
    end if;

    if _start < thread.size then  -- These were stored, but their writer never heard so.
        delete from appserver.pieces where thread_id = _id and start >= _start;
        delete from appserver.said where thread_id = _id and start >= _start;
        update appserver.said set reverted_at = null where thread_id = _id and reverted_at >= _start;
    end if;
    if _data != '' then
        insert into appserver.pieces values (_id, _start, _epoch, _serial, _data);
    end if;
    if _summary.id is not null then
        insert into appserver.summaries select _summary.* on conflict (id) do update set
            listed = excluded.listed, cwd_digest = excluded.cwd_digest, provider_digest = excluded.provider_digest,
            created_at = excluded.created_at, updated_at = excluded.updated_at, recency_at = excluded.recency_at,
            summary = excluded.summary;
    end if;
    if _preview is not null then
        insert into appserver.titles values (_id, 'preview', _preview, _preview_grams)
        on conflict (thread_id, kind) do update set text = excluded.text, grams = excluded.grams
        where titles.text != excluded.text;
    end if;
    if _reverted != '{}' then
        update appserver.said set reverted_at = _start
        where thread_id = _id and reverted_at is null and turn_id = any(_reverted);
    end if;
    if _texts != '{}' then
        insert into appserver.said
        select _id, _start, number, turn_id, null, text, caseless, grams::smallint[]
        from unnest(_turn_ids, _texts, _caseless, _grams) with ordinality as new (turn_id, text, caseless, grams, number);
    end if;

    if _start = 0 and _data = '' then  -- A thread is in the store from its first record on.
        delete from appserver.threads where id = _id;
    else
        update appserver.threads set
            serial = _serial, size = _start + length(_data), running = _running,
            leased_until = case when _running is not null then clock_timestamp() + _lease_seconds * interval '1 second' end
        where id = _id;
    end if;
    perform appserver.check_deadline(_deadline);
    return true;
end $$;
