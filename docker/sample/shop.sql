create table orders (id int generated always as identity primary key, status text not null, total numeric(10, 2));
create table items (id int generated always as identity primary key, order_id int references orders on delete cascade);
insert into orders (status, total) select (array['paid', 'open', 'cancelled'])[n % 3 + 1], n from generate_series(1, 3000) n;
insert into items (order_id) select n / 2 + 1 from generate_series(0, 5999) n;
create role agent login password 'sample-only-agent';
grant select, insert, update, delete on orders, items to agent;
