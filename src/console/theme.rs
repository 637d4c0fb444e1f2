//! Themes: a style for each tone, read from YAML.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;
use ratatui::style::{Color, Modifier, Style};
use strum::{EnumCount, EnumString, VariantNames};

use super::preferences::{ENDINGS, PreferenceError, read_pairs};

const BUILT_IN: [(&str, &str); 4] = [
    ("dark", include_str!("../../themes/dark.yml")),
    ("light", include_str!("../../themes/light.yml")),
    ("high-contrast", include_str!("../../themes/high-contrast.yml")),
    ("mono", include_str!("../../themes/mono.yml")),
];

/// What a piece of text means. Screens speak in tones, and only the theme knows colours.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, EnumCount, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Tone {
    #[default]
    Plain,
    Strong,
    Muted,
    Border,
    Title,
    Accent,
    Second,
    Good,
    Warning,
    Bad,
    Key,
    Bar,
    Selected,
    Badge,
    Alarm,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Theme([Style; Tone::COUNT]);

impl Default for Theme {
    fn default() -> Self {
        Self([Style::new(); Tone::COUNT]).overlaid_with_built_in(BUILT_IN[0].1)
    }
}

impl Theme {
    pub fn style(&self, tone: Tone) -> Style {
        self.0[tone as usize]
    }

    /// Finds `name` as a path to a file, then in the user's `folder` of themes, then among the built-in ones.
    pub fn load(name: &str, folder: Option<&Path>) -> Result<Self, PreferenceError> {
        let own = folder.into_iter().flat_map(|folder| ENDINGS.map(|end| folder.join(format!("{name}.{end}"))));
        // A bare name is never a file that happens to be in the current folder.
        let path = name.contains(['/', '.']).then(|| name.into());
        if let Some(file) = path.into_iter().chain(own).find(|file| file.is_file()) {
            return Self::default().overlaid(read_pairs(&file)?).map_err(|why| PreferenceError::in_file(&file, why));
        }
        match BUILT_IN.iter().find(|(built_in, _)| built_in.eq_ignore_ascii_case(name)) {
            Some((_, text)) => Ok(Self::default().overlaid_with_built_in(text)),
            None => Err(PreferenceError(format!(
                "there is no theme {name:?}; use {}, or the path of a theme file",
                Self::names(folder).join(", ")
            ))),
        }
    }

    /// The built-in themes, then those in the user's `folder`.
    pub fn names(folder: Option<&Path>) -> impl Iterator<Item = String> {
        let files = folder.and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
        let own = files.filter_map(|file| {
            let file = file.file_name();
            let (name, ending) = file.to_str()?.rsplit_once('.')?;
            ENDINGS.contains(&ending).then(|| name.to_owned())
        });
        BUILT_IN.iter().map(|(name, _)| name.to_string()).chain(own.sorted()).unique()
    }

    fn overlaid_with_built_in(self, text: &str) -> Self {
        let styles = serde_yaml::from_str(text).expect("built-in themes are YAML");
        self.overlaid(styles).expect("built-in themes are valid")
    }

    fn overlaid(mut self, styles: BTreeMap<String, String>) -> Result<Self, String> {
        for (name, style) in styles {
            let tone: Tone =
                name.parse().map_err(|_| format!("{name:?} is not a tone; use {}", Tone::VARIANTS.join(", ")))?;
            self.0[tone as usize] = parse_style(&style).map_err(|why| format!("{name}: {why}"))?;
        }
        Ok(self)
    }
}

fn parse_style(text: &str) -> Result<Style, String> {
    let colour = |word: &str| {
        word.parse::<Color>()
            .map_err(|_| format!("{word:?} is not a colour; use a name, a number up to 255 or \"#rrggbb\""))
    };
    let mut style = Style::new();
    let mut words = text.split_whitespace();
    while let Some(word) = words.next() {
        style = match Modifier::from_name(&word.to_uppercase()) {
            Some(modifier) => style.add_modifier(modifier),
            None if word.eq_ignore_ascii_case("on") => style.bg(colour(words.next().unwrap_or_default())?),
            None => style.fg(colour(word)?),
        };
    }
    Ok(style)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn own_theme(text: &str) -> Result<Theme, PreferenceError> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("mine.yml"), text).unwrap();
        Theme::load("mine", Some(folder.path()))
    }

    #[test]
    fn built_in_themes_style_every_tone() {
        for (name, text) in BUILT_IN {
            let styles: BTreeMap<String, String> = serde_yaml::from_str(text).unwrap();
            assert_eq!(styles.len(), Tone::COUNT, "{name}");
            Theme::load(name, None).unwrap();
        }
    }

    #[test]
    fn mono_has_no_colour() {
        assert!(Theme::load("mono", None).unwrap().0.iter().all(|style| style.fg.is_none() && style.bg.is_none()));
    }

    #[test]
    fn an_own_theme_overrides_only_the_tones_it_names() {
        let theme = own_theme("\u{feff}Accent: \"#102030 on Red BOLD\"\r\n\r\ngood: 33\r\nkey: [red, bold]").unwrap();
        assert_eq!(theme.style(Tone::Accent), Style::new().fg(Color::Rgb(16, 32, 48)).bg(Color::Red).bold());
        assert_eq!(theme.style(Tone::Good), Style::new().fg(Color::Indexed(33)));
        assert_eq!(theme.style(Tone::Key), Style::new().fg(Color::Red).bold());
        assert_eq!(theme.style(Tone::Bad), Theme::default().style(Tone::Bad));
    }

    #[test]
    fn mistakes_are_named() {
        for (text, cause) in [("acent: red", "\"acent\""), ("accent: rde", "\"rde\""), ("accent: #ff0000", "quote")] {
            let error = own_theme(text).unwrap_err().to_string();
            assert!(error.contains(cause) && error.contains("mine.yml"), "{error}");
        }
    }
}
