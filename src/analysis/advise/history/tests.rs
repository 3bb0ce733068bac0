use super::*;

fn stream(labels: &[(&str, &str)], points: impl IntoIterator<Item = (i64, f64)>) -> Stream {
    let labels = labels.iter().map(|&(label, value)| (label.to_owned(), value.to_owned())).collect();
    Stream { labels, points: points.into_iter().collect() }
}

#[test]
fn replicas_are_not_added_and_fill_each_others_gaps() {
    let grid = Grid { first: 0, step: 15, points: 5 };
    let of = |values: [f64; 5]| stream(&[], (0..).step_by(15).zip(values).filter(|it| it.1 >= 0.0));
    // The one burst falls in another step for each, and the third only stands by.
    let replicas =
        [[0.0, 0.0, 0.0, 0.0, -1.0], [1.0, 9.0, 1.0, -1.0, -1.0], [0.0, 1.0, 8.0, 1.0, -1.0]].map(of);
    assert_eq!(grid.merge(&replicas), [Some(1.0), Some(9.0), Some(1.0), Some(1.0), None]);
    assert_eq!(grid.merge(&[stream(&[], [(i64::MIN, 1.0), (75, 1.0), (i64::MAX, 1.0)])]), [None; 5]);
}

#[test]
fn the_pages_own_label_wins_over_the_targets() {
    let selected = |labels: &[(&str, &str)]| {
        let (name, _, matchers) = NAMINGS[0].identify(&stream(labels, [])).unwrap();
        format!("{name} {}", Vec::from_iter(matchers.iter().map(Matcher::to_string)).join(","))
    };
    assert_eq!(
        selected(&[("namespace", "ops"), ("exported_namespace", "shop"), ("revision", "a")]),
        r#"shop/a exported_namespace="shop",revision="a",exported_revision="""#
    );
    assert_eq!(
        selected(&[("namespace", "ops"), ("revision", "a\".*\\\n\u{202e}")]),
        r#"ops/a".*\\n\u{202e} namespace="ops",exported_namespace="",revision="a\".*\\\U0000000a\U0000202e",exported_revision="""#
    );
}

#[test]
fn a_label_flag_takes_no_promql() {
    let parsed = |text| (Matcher::RULE.parse)(text).map(|it| it.to_string());
    assert_eq!(parsed("cluster = \"eu\"").unwrap(), r#"cluster="eu""#);
    assert_eq!(parsed("a=b\"} or up{c=\"").unwrap(), r#"a="b\"} or up{c=\"""#);
    assert_eq!(["a", "=b", "a!=b", "a=~b", "a}=b", "1=b"].map(parsed), [const { None }; 6]);
}

#[test]
fn one_sample_more_in_a_window_is_the_same_interval() {
    assert_eq!([40.0, 41.0, 10.0, 11.0, 13.0].map(|it| scrape_interval(600, it)), [15, 15, 60, 60, 46]);
}

#[test]
fn a_configuration_without_a_service_names_its_revisions_service() {
    let labels = [("namespace_name", "n"), ("revision_name", "a"), ("configuration_name", "cart")];
    assert_eq!(NAMINGS[2].identify(&stream(&labels, [])).unwrap().1.unwrap(), "cart");
}
