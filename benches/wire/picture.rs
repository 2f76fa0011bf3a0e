//! Pictures as SVG: curves over time, in panels one above another, and bars.

use std::fmt::Write;

const WIDTH: f64 = 720.0;
const PANEL_HEIGHT: f64 = 140.0;
/// Around each panel's plot.
const LEFT: f64 = 64.0;
const ABOVE: f64 = 34.0;
const COLOURS: [&str; 3] = ["#1f6fb2", "#c8452c", "#888888"];

/// A name, and values by the second.
pub struct Curve(pub &'static str, pub Vec<(f64, f64)>);

pub struct Panel {
    title: &'static str,
    curves: Vec<Curve>,
    is_logarithmic: bool,
}

impl Panel {
    pub fn linear(title: &'static str, curves: impl Into<Vec<Curve>>) -> Self {
        Self { title, curves: curves.into(), is_logarithmic: false }
    }

    pub fn logarithmic(title: &'static str, curves: impl Into<Vec<Curve>>) -> Self {
        Self { is_logarithmic: true, ..Self::linear(title, curves) }
    }

    fn points(&self) -> impl Iterator<Item = &(f64, f64)> {
        self.curves.iter().flat_map(|curve| &curve.1)
    }

    /// The values that get a line, from the bottom of the plot to its top.
    fn ticks(&self) -> Vec<f64> {
        let greatest = self.points().map(|(_, value)| *value).fold(1.0, f64::max);
        match self.is_logarithmic {
            true => (0..=greatest.log10().ceil() as i32).map(|power| 10f64.powi(power)).collect(),
            false => vec![0.0, (greatest / 2.0).ceil(), 2.0 * (greatest / 2.0).ceil()],
        }
    }
}

fn canvas(height: f64) -> String {
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {height}' font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n"
    )
}

/// A line for each name, with its ratios in two columns of bars. A rule in each marks 1.
pub fn bars(titles: [&str; 2], lines: &[(String, [Option<f64>; 2])]) -> String {
    let y = |line: usize| ABOVE + 18.0 * line as f64;
    let mut svg = canvas(y(lines.len()) + 8.0);
    for (line, (name, _)) in lines.iter().enumerate() {
        writeln!(svg, "<text x='8' y='{}'>{name}</text>", y(line) + 11.0).unwrap();
    }
    for (column, (title, colour)) in titles.into_iter().zip(COLOURS).enumerate() {
        let ratios = || lines.iter().enumerate().filter_map(|(line, (_, ratios))| Some((y(line), ratios[column]?)));
        let (left, unit) = (180.0 + 270.0 * column as f64, 225.0 / ratios().map(|(_, it)| it).fold(1.0, f64::max));
        writeln!(svg, "<text x='{left}' y='22' font-weight='bold' fill='{colour}'>{title}</text>").unwrap();
        for (y, ratio) in ratios() {
            writeln!(svg, "<rect x='{left}' y='{y}' width='{:.0}' height='13' fill='{colour}'/>", ratio * unit)
                .unwrap();
            writeln!(svg, "<text x='{:.0}' y='{}'>{ratio:.1}</text>", left + ratio.max(1.0) * unit + 4.0, y + 11.0)
                .unwrap();
        }
        writeln!(svg, "<path d='M{:.0} {}V{}' stroke='black'/>", left + unit, y(0) - 4.0, y(lines.len())).unwrap();
    }
    svg + "</svg>\n"
}

pub fn draw(panels: &[Panel]) -> String {
    let end_s = panels.iter().flat_map(Panel::points).map(|(at_s, _)| *at_s).fold(1.0, f64::max);
    let (x, bottom) = (|at_s: f64| LEFT + at_s / end_s * (WIDTH - LEFT - 20.0), PANEL_HEIGHT * panels.len() as f64);
    let mut svg = canvas(bottom + 28.0);
    for (panel, number) in panels.iter().zip(1..) {
        let (ticks, base) = (panel.ticks(), PANEL_HEIGHT * f64::from(number));
        let scaled = |value: f64| if panel.is_logarithmic { value.log10() } else { value };
        let y = |value: f64| base - scaled(value) / scaled(ticks[ticks.len() - 1]) * (PANEL_HEIGHT - ABOVE);
        write!(
            svg,
            "<text x='{LEFT}' y='{}'><tspan font-weight='bold'>{}</tspan>",
            base - PANEL_HEIGHT + 24.0,
            panel.title
        )
        .unwrap();
        for (Curve(name, _), colour) in panel.curves.iter().zip(COLOURS) {
            write!(svg, "<tspan dx='16' fill='{colour}'>{name}</tspan>").unwrap();
        }
        svg += "</text>\n";
        for tick in &ticks {
            writeln!(svg, "<path d='M{LEFT} {:.1}H{}' stroke='#ddd'/>", y(*tick), x(end_s)).unwrap();
            writeln!(svg, "<text x='{}' y='{:.1}' text-anchor='end'>{tick}</text>", LEFT - 6.0, y(*tick) + 4.0)
                .unwrap();
        }
        for (Curve(_, points), colour) in panel.curves.iter().zip(COLOURS) {
            let mut points = Vec::from_iter(points.iter().map(|(at_s, value)| (x(*at_s).round(), y(*value).round())));
            points.dedup();
            let points = Vec::from_iter(points.iter().map(|(x, y)| format!("{x},{y}"))).join(" ");
            writeln!(svg, "<polyline points='{points}' fill='none' stroke='{colour}' stroke-width='1.8'/>").unwrap();
        }
    }
    for at_s in (0..=end_s as u32).step_by(5) {
        writeln!(svg, "<text x='{:.0}' y='{}' text-anchor='middle'>{at_s} s</text>", x(at_s.into()), bottom + 18.0)
            .unwrap();
    }
    svg + "</svg>\n"
}
