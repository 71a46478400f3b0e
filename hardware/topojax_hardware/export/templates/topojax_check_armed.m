function topojax_check_armed(MLConfig, block)
% Stops the task if topojax-rig, run on this folder, has the stimulator armed for anything else.

file = fullfile(MLConfig.MLPath.ExperimentDirectory, 'armed.txt');
if exist(file, 'file') && ~strcmp(strtrim(fileread(file)), block.condition)
    error(['%s says that the stimulator is not armed for %s. Follow RUN.txt. ' ...
        'Delete that file only if you do not arm from this folder.'], file, block.condition);
end
end
