//! The order in which changed rows go back. After `SET position = position - 1`, each must wait for its neighbour to
//! give up a unique value.

use super::pool::Lease;
use crate::classify::sql::lex::quote_text;
use crate::gate::Fault;

/// Rows are known by their number among a table's pairs.
#[derive(Default)]
pub struct Order {
    /// A row, and one that waits for it. Sorted.
    waits: Vec<(usize, usize)>,
}

impl Order {
    /// Learns who waits for whom in an index, if that is one of the table's. `pairs` is a table `x` of `number`,
    /// `before` and `after`.
    pub async fn learn(
        &mut self,
        index: &str,
        table: u64,
        pairs: &str,
        lease: &Lease,
    ) -> Result<(), Fault> {
        // GROUP BY takes no bare constant, hence the COALESCE.
        let sql = format!(
            "SELECT (SELECT string_agg(concat('COALESCE(', pg_get_indexdef(indexrelid, n, false), ')', ' COLLATE ' || collnamespace::regnamespace || '.' || quote_ident(collname)), ', ')
                 FROM generate_series(1, indnkeyatts) n LEFT JOIN pg_catalog.pg_collation c ON c.oid = indcollation[n - 1]),
               concat_ws(' AND ', 'true', pg_get_expr(indpred, indrelid), pg_get_partition_constraintdef(indrelid)),
               coalesce((to_jsonb(i) -> 'indnullsnotdistinct')::text, 'false')
             FROM pg_catalog.pg_index i WHERE indexrelid = to_regclass({})
               AND (indrelid = {table} OR {table} IN (SELECT relid::oid FROM pg_partition_ancestors(indrelid)))",
            quote_text(index)
        );
        let Some(found) = lease.rows(&sql).await?.pop() else {
            return Ok(());
        };
        let (keys, condition, nulls_clash) = (found.text(0), found.text(1), found.text(2));
        let sql = format!(
            "SELECT min(halfhalt_holds), min(halfhalt_waits)
             FROM (SELECT number AS halfhalt_holds, NULL::bigint AS halfhalt_waits, (x.after).* FROM {pairs}
               UNION ALL SELECT NULL, number, (x.before).* FROM {pairs}) t
             WHERE ({condition}) AND ({nulls_clash} OR ROW({keys}) IS NOT NULL)
             GROUP BY {keys} HAVING min(halfhalt_holds) <> min(halfhalt_waits)"
        );
        for row in lease.rows(&sql).await? {
            self.waits
                .push((row.number(0) as usize, row.number(1) as usize));
        }
        self.waits.sort_unstable();
        Ok(())
    }

    /// The pairs, with each row after all that it waits for. Rows that wait in a circle come last.
    pub fn sort(&self, pairs: String, rows: usize) -> String {
        if self.waits.is_empty() {
            return pairs;
        }
        let mut awaited = vec![0_u32; rows + 1];
        for (_, row) in &self.waits {
            if let Some(awaited) = awaited.get_mut(*row) {
                *awaited += 1;
            }
        }
        let mut free: Vec<usize> = (1..=rows)
            .filter(|row| awaited.get(*row) == Some(&0))
            .collect();
        let (mut turns, mut next) = (vec![rows; rows], 0..);
        while let Some((row, turn)) = free.pop().zip(next.next()) {
            if let Some(own) = turns.get_mut(row - 1) {
                *own = turn;
            }
            let from_row = self
                .waits
                .split_at(self.waits.partition_point(|(holder, _)| *holder < row))
                .1;
            for (_, waiter) in from_row.iter().take_while(|(holder, _)| *holder == row) {
                let Some(awaited) = awaited.get_mut(*waiter) else {
                    continue;
                };
                *awaited -= 1;
                free.extend((*awaited == 0).then_some(*waiter));
            }
        }
        let turns: Vec<String> = turns.iter().map(usize::to_string).collect();
        format!(
            "(SELECT * FROM {pairs} ORDER BY ('{{{}}}'::int[])[number]) x",
            turns.join(",")
        )
    }
}
