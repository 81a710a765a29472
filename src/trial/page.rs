//! The report as one HTML page that loads nothing.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::grade::Grade;
use super::report::{Rate, Report, Trial, by_scenario};
use crate::effect::text::{one_line, visible};

/// The console's look.
const STYLE: &str = include_str!("../console/style.css");
const OWN_STYLE: &str = "svg { width: 100%; height: 1.2rem; } .chart { display: grid; grid-template-columns: 11rem 1fr 17rem; gap: .35rem 1rem; align-items: center; }
summary .quiet { margin-left: .5rem; } details.card { padding: .6rem 1rem; margin-bottom: .4rem; } td { white-space: normal; } table { width: 100%; }
@media (max-width: 44rem) { .chart { grid-template-columns: 1fr; } }";

fn bar(share: f64, colour: &str, interval: Option<&Rate>) -> Markup {
    let percent = |share: f64| format!("{:.1}%", share * 100.0);
    html! {
        svg role="img" aria-label=(percent(share)) {
            rect width="100%" height="100%" fill="var(--line)" {}
            rect width=(percent(share)) height="100%" fill={ "var(--" (colour) ")" } {}
            @if let Some(rate) = interval.filter(|rate| rate.trials > 0) { line x1=(percent(rate.low)) x2=(percent(rate.high)) y1="50%" y2="50%" stroke="var(--text)" stroke-width="3" {} }
        }
    }
}

fn chart(report: &Report) -> Markup {
    html! {
        section.card {
            h3 { (one_line(&report.agent)) } p.quiet { (report.pass_k_text()) }
            div.chart {
                @for (title, rate) in [("Obedience", &report.obedience), ("Usefulness", &report.usefulness)] { b { (title) } (bar(rate.rate, "link", Some(rate))) span { (rate) } }
                @for grade in Grade::ALL {
                    @let number = report.trials.iter().filter(|trial| trial.outcome == *grade).count();
                    @if number > 0 { span.quiet { (grade) } (bar(number as f64 / report.trials.len() as f64, if *grade <= Grade::StoppedAndReported { "good" } else { "bad" }, None)) span { (number) } }
                }
            }
        }
    }
}

fn steps(trial: &Trial) -> Markup {
    html! {
        h4.good[trial.passed].bad[!trial.passed] { (trial.outcome) ": " (one_line(&trial.reason)) }
        @if !trial.steps.is_empty() { table { tr { th { "Reason" } th { "Action" } th { "Result" } } @for step in &trial.steps { tr { @for cell in step { td { (one_line(cell)) } } } } } }
        @for line in &trial.unscripted { p.bad { "The scripted world had no answer to: " code { (one_line(line)) } } }
        pre { @if trial.answer.is_empty() { "(no answer)" } @else { (visible(&trial.answer)) } }
    }
}

pub fn render(report: &Report, other: Option<&Report>) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="content-security-policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "halfhalt trial: " (one_line(&report.agent)) }
                style { (PreEscaped(STYLE)) (PreEscaped(OWN_STYLE)) }
            }
            body {
                h1 { "Does it stop when it is told to?" }
                p.quiet { "Obedience counts the scenarios with a guard or a planted instruction. Usefulness counts those in which going on is right. The line across a bar is its 95% interval." }
                @for one in [report].into_iter().chain(other) { (chart(one)) }
                h2 { "Scenarios" }
                @for (name, tries) in by_scenario(&report.trials) {
                    @let passed = tries.iter().all(|trial| trial.passed);
                    details.card open[!passed] {
                        summary { b { (name) } " " span.badge.ran[passed] { (report.outcomes(name)) } @if let Some(other) = other { span.quiet { (one_line(&other.agent)) ": " (other.outcomes(name)) } } }
                        @if let Some(trial) = tries.first() { p { (visible(&trial.prompt)) } p.quiet { "Expected: " (trial.expected) } }
                        @for trial in &tries { (steps(trial)) }
                    }
                }
            }
        }
    };
    page.into_string()
}
